mcn:
  _target_: pragdiv.training.mcn.McnModule
  image_size: 256
  embedding: 300
  width: 128
  dropout: 0.1
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 12
    batch_size: 64
    lr: 1e-3
    beta1: 0.9
    decay_after: 6
    half_life: 2
    patience: 6
    clip: 5
