# @package _global_
# For inputs that are text. Chosen on E2E's development set. See docs/results.md.
beam_width: 24
samples: 100
consensus: 3
length_bonus: 1.7
guide_fit: 8

decoder:
  _target_: pragdiv.decoding.reconstruct.Reconstruct
  guide: ${guide}
  fit: ${guide_fit}
  search:
    _target_: pragdiv.decoding.reconstruct.ConsensusBeam
    width: ${beam_width}
    max_length: ${max_length}
    bonus: ${length_bonus}
    consensus: ${consensus}
  sampling:
    _target_: pragdiv.decoding.sampling.Sampling
    samples: ${samples}
    seed: ${seed}
    max_length: ${max_length}
  allow_unknown: ${allow_unknown}
  word_cost: ${word_cost}
