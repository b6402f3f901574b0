# @package _global_
# What the experiments with rewards use on the colour games.
models:
  adaptive:
    recipe: {epochs: 6, decay_after: 3}
tuning:
  samples: 8
  recipe: {epochs: 2, batch_size: 64, lr: 1e-3, decay_after: 1}
