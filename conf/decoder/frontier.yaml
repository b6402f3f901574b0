# @package _global_
# The best trade-off that we found on the COCO sample's validation split. See docs/results.md.
lambda: 0.7
samples: 64
temperature: 0.7
plausibility: 0.1
guide_weight: 0.97
guide_fit: 0.1

decoder:
  _target_: pragdiv.decoding.rerank.Reranker
  guide: ${guide}
  weight: ${guide_weight}
  fit: ${guide_fit}
  proposer:
    _target_: pragdiv.decoding.decoder.Decoder
    rule:
      _target_: pragdiv.decoding.rules.EmitterSuppressor
      lam: ${lambda}
    search:
      _target_: pragdiv.decoding.sampling.Sampling
      samples: ${samples}
      temperature: ${temperature}
      seed: ${seed}
      max_length: ${max_length}
    plausibility: ${plausibility}
    allow_unknown: ${allow_unknown}
