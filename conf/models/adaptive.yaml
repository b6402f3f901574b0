adaptive:
  _target_: pragdiv.training.speaker.SpeakerModule
  embedding: 256
  hidden: 512
  attention: 49
  dropout: 0.5
  sees_distractors: false
  allow_unknown: ${allow_unknown}
  recipe:
    _target_: pragdiv.training.recipe.Recipe
    epochs: 7
    batch_size: 60
    lr: 8e-4
    beta1: 0.8
    decay_after: 3
    half_life: 2
    patience: 4
    clip: 5
    finetune_after: null
    backbone_lr: 1e-4
