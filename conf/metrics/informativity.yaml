informativity:
  _target_: pragdiv.metrics.informativity.Informativity
