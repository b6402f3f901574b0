vse:
  _target_: pragdiv.training.vse.VseModule
  embedding: 300
  joint: 1024
  margin: 0.2
  warmup: 2
  dropout: 0.2
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 8
    batch_size: 128
    lr: 5e-4
    beta1: 0.9
    decay_after: 3
    half_life: 2
    patience: 4
    clip: 2
