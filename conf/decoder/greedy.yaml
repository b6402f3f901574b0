_target_: pragdiv.decoding.decoder.Decoder
rule:
  _target_: pragdiv.decoding.rules.Literal
search:
  _target_: pragdiv.decoding.beam.Beam
  width: 1
  max_length: ${max_length}
allow_unknown: ${allow_unknown}
word_cost: ${word_cost}
