truthfulness:
  _target_: pragdiv.metrics.truthfulness.Truthfulness
