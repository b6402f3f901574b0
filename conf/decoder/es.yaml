_target_: pragdiv.decoding.decoder.Decoder
rule:
  _target_: pragdiv.decoding.rules.EmitterSuppressor
  lam: ${lambda}
search:
  _target_: pragdiv.decoding.beam.Beam
  width: ${beam_width}
  max_length: ${max_length}
  length_penalty: ${length_penalty}
plausibility: ${plausibility}
allow_unknown: ${allow_unknown}
word_cost: ${word_cost}
