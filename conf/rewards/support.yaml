support:
  _target_: pragdiv.rewards.support.SupportReward
  weight: 0.1
  listener: detector
  checkpoint: null # a trained one; with null, train.py trains it
