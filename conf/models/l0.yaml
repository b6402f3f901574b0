l0:
  _target_: pragdiv.training.l0.L0Module
  embedding: 64
  hidden: 96
  width: 128
  joint: 64
  dropout: 0.3
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 8
    batch_size: 64
    lr: 3e-3
    beta1: 0.9
    decay_after: 4
    half_life: 0.8
    patience: null
    clip: 5
