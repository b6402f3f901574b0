cider:
  _target_: pragdiv.rewards.cider.CiderReward
  weight: 1
