# @package _global_
# The REG paper's recipe, listener and grid. Choose the data set with dataset=.
defaults:
  - override /dataset: refcoco
  - override /listener: mcn

backbone: resnet152
grid: reg_curve
photo_metrics: [entailment, fluency]
separate_splits: true
models:
  adaptive:
    recipe:
      epochs: 50
      batch_size: 60
      lr: 5e-4
      beta1: 0.8
      decay_after: 20
      half_life: 50
      patience: 6
      finetune_after: 20
      backbone_lr: 1e-5
  mcn:
    recipe: {epochs: 45, decay_after: 30, half_life: 3, patience: null}
