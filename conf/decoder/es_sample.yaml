_target_: pragdiv.decoding.decoder.Decoder
rule:
  _target_: pragdiv.decoding.rules.EmitterSuppressor
  lam: ${lambda}
search:
  _target_: pragdiv.decoding.sampling.Sampling
  temperature: ${temperature}
  seed: ${seed}
  max_length: ${max_length}
  truncation:
    _target_: pragdiv.decoding.truncations.Nucleus
    p: ${p}
plausibility: ${plausibility}
allow_unknown: ${allow_unknown}
