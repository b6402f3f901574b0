overlap:
  _target_: pragdiv.metrics.overlap.Overlap
  tokeniser: ${tokeniser}
