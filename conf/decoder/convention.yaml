# @package _global_
# Chosen on validation dialogues. See docs/results.md.
word_cost: 0.005
samples: 16
temperature: 0.7

decoder:
  _target_: pragdiv.decoding.convention.Convention
  guide: ${guide}
  alpha: ${alpha}
  word_cost: ${word_cost}
  doubt: ${doubt}
  retention: ${retention}
  proposer:
    _target_: pragdiv.decoding.decoder.Decoder
    rule:
      _target_: pragdiv.decoding.rules.Literal
    search:
      _target_: pragdiv.decoding.sampling.Sampling
      samples: ${samples}
      temperature: ${temperature}
      seed: ${seed}
      max_length: ${max_length}
    plausibility: ${plausibility}
    allow_unknown: ${allow_unknown}
