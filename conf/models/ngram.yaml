ngram:
  _target_: pragdiv.training.text.NgramModule
  width: 32
  dropout: 0.0
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 2
    batch_size: 128
    lr: 3e-3
    beta1: 0.9
    decay_after: 1
    half_life: 0.6
    patience: null
    clip: 20
