_target_: pragdiv.decoding.decoder.Decoder
rule:
  _target_: pragdiv.decoding.rules.RationalSpeechActs
  alpha: ${alpha}
  carry_belief: ${carry_belief}
  softmax_of_probabilities: ${rsa_softmax}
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
