seq2seq:
  _target_: pragdiv.training.text.Seq2SeqModule
  embedding: 96
  hidden: 192
  dropout: 0.1
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 7
    batch_size: 48
    lr: 4e-3
    beta1: 0.9
    decay_after: 3
    half_life: 0.9
    patience: null
    clip: 20
