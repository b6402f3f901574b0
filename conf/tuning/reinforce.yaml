# How a speaker is tuned, if the command has rewards. See docs/rewards.md.
_target_: pragdiv.training.reward.RewardModule
samples: 5 # for each game
temperature: 1
max_length: null # the data set's usual one
anchor: 0.01 # the cost of a nat of divergence from the speaker before tuning
feature_dropout: 0 # the share of the pictures' features that each step hides
sees_distractors: false # true lets the speaker see them from now on
distractors: null # as in evaluation
distractor_source: null
recipe:
  _target_: pragdiv.training.recipe.Recipe
  epochs: 3
  batch_size: 16 # games
  lr: 2e-4
  beta1: 0.9
  decay_after: 2
  half_life: 1
  patience: null
  clip: 1
