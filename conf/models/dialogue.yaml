dialogue:
  _target_: pragdiv.training.dialogue.DialogueModule
  embedding: 96
  hidden: 160
  dropout: 0.1
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 6
    batch_size: 40
    lr: 4e-3
    beta1: 0.9
    decay_after: 3
    half_life: 0.9
    patience: null
    clip: 20
