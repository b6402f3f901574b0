repeats:
  _target_: pragdiv.rewards.repeats.RepeatCost
  weight: 0.2 # for each content word that is said again
