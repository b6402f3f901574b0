_target_: pragdiv.decoding.decoder.Decoder
rule:
  _target_: pragdiv.decoding.rules.Literal
search:
  _target_: pragdiv.decoding.guided.GuidedBeam
  width: ${beam_width}
  max_length: ${max_length}
  length_penalty: ${length_penalty}
  guide: ${guide}
  weight: ${guide_weight}
  candidates: ${candidates}
plausibility: ${plausibility}
allow_unknown: ${allow_unknown}
word_cost: ${word_cost}
