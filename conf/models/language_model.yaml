language_model:
  _target_: pragdiv.training.language_model.LanguageModelModule
  base: google/flan-t5-small # speaker= sets this, and pretrained.prompt= the next
  prompt: null
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 3
    batch_size: 16
    lr: 3e-4
    beta1: 0.9
    decay_after: 1
    half_life: 1
    patience: null
    clip: 1
