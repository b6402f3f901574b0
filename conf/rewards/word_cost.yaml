word_cost:
  _target_: pragdiv.rewards.word_cost.WordCost
  weight: 0.01 # for each word
