# @package _global_
# The best trade-off that we found on the validation split. See docs/results.md.
lambda: 0.7
beam_width: 20
guide_weight: 0.9

decoder:
  _target_: pragdiv.decoding.rerank.Reranker
  guide: ${guide}
  weight: ${guide_weight}
  proposer:
    _target_: pragdiv.decoding.decoder.Decoder
    rule:
      _target_: pragdiv.decoding.rules.EmitterSuppressor
      lam: ${lambda}
    search:
      _target_: pragdiv.decoding.beam.Beam
      width: ${beam_width}
      max_length: ${max_length}
      finish_all: true
    plausibility: ${plausibility}
    allow_unknown: ${allow_unknown}
