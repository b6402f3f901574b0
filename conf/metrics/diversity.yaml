diversity:
  _target_: pragdiv.metrics.diversity.Diversity
