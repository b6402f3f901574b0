constructions:
  _target_: pragdiv.metrics.constructions.Constructions
