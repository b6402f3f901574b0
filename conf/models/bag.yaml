bag:
  _target_: pragdiv.training.bag.BagModule
  joint: 64
  dropout: 0.5
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 6
    batch_size: 128
    lr: 3e-3
    beta1: 0.9
    decay_after: 3
    half_life: 1
    patience: null
    clip: 5
