_target_: pragdiv.decoding.decoder.Decoder
rule:
  _target_: pragdiv.decoding.rules.Literal
search:
  _target_: pragdiv.decoding.sampling.Sampling
  temperature: ${temperature}
  seed: ${seed}
  max_length: ${max_length}
  truncation:
    _target_: pragdiv.decoding.truncations.TopK
    k: ${k}
allow_unknown: ${allow_unknown}
