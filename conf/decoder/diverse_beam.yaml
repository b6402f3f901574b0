_target_: pragdiv.decoding.decoder.Decoder
rule:
  _target_: pragdiv.decoding.rules.Literal
search:
  _target_: pragdiv.decoding.diverse.DiverseBeam
  width: ${beam_width}
  max_length: ${max_length}
  length_penalty: ${length_penalty}
  groups: ${beam_groups}
  penalty: ${diversity_penalty}
plausibility: ${plausibility}
allow_unknown: ${allow_unknown}
word_cost: ${word_cost}
