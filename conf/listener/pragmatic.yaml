# The weights were chosen on the validation split of Colors in Context.
_target_: pragdiv.listeners.reasoning.Pragmatic
name: pragmatic
speaker: null # a run's folder or its adaptive.ckpt; null is the speaker that is being evaluated
literal: null # a listener that ranks referents; null is the data set's
literal_weight: -0.3
bayes_weight: 0.1
rsa_weight: 0.3
alpha: 3
alternatives:
  _target_: pragdiv.decoding.decoder.Decoder
  rule:
    _target_: pragdiv.decoding.rules.Literal
  search:
    _target_: pragdiv.decoding.sampling.Sampling
    samples: 8
