_target_: pragdiv.decoding.rerank.Reranker
guide: ${guide}
weight: ${guide_weight}
fit: ${guide_fit}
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
