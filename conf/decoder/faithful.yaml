# @package _global_
# Chosen on the COCO sample's validation split, with distractor_pool=1000. See docs/results.md.
guide: detector
support: 0.4
veto: 2
samples: 64
temperature: 0.8
plausibility: 0.05
guide_weight: 0.95
guide_fit: 1

decoder:
  _target_: pragdiv.decoding.faithful.Faithful
  guide: ${guide}
  weight: ${guide_weight}
  fit: ${guide_fit}
  support: ${support}
  veto: ${veto}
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
