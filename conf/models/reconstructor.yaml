reconstructor:
  _target_: pragdiv.training.text.ReconstructorModule
  width: 96
  dropout: 0.0
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 3
    batch_size: 64
    lr: 4e-3
    beta1: 0.9
    decay_after: 1
    half_life: 0.6
    patience: null
    clip: 20
