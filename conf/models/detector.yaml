detector:
  _target_: pragdiv.training.detector.DetectorModule
  backbone: facebook/dinov2-small # a second encoder notices what the speaker's misses
  width: 512
  dropout: 0.3
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 12
    batch_size: 640
    lr: 2e-3
    beta1: 0.9
    decay_after: 6
    half_life: 1.2
    patience: null
    clip: 100
