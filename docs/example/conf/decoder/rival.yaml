_target_: pragdiv.decoding.decoder.Decoder
rule:
  _target_: my_methods.StrongestRival
  rivalry: ${rivalry}
search:
  _target_: pragdiv.decoding.beam.Beam
  width: ${beam_width}
  max_length: ${max_length}
