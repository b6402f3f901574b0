# @package _global_
# The captioning paper's recipe, listener and grid.
defaults:
  - override /dataset: coco
  - override /listener: vse

backbone: resnet152
grid: captioning
photo_metrics: [entailment, fluency]
models:
  adaptive:
    recipe:
      epochs: 42
      batch_size: 60
      lr: 4e-4
      beta1: 0.8
      decay_after: 20
      half_life: 50
      patience: 6
      finetune_after: 20
      backbone_lr: 1e-4
  vse:
    dropout: 0
    recipe: {epochs: 30, batch_size: 128, lr: 2e-4, decay_after: 15, half_life: 3, patience: null}
