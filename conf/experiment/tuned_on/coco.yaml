# @package _global_
# What the experiments with rewards use on COCO. A small speaker on strong features takes many more steps an hour.
backbone: facebook/dinov2-small
models:
  adaptive:
    embedding: 128
    hidden: 256
    attention: 32
    dropout: 0.3
    recipe: {epochs: 6, lr: 2e-3, half_life: 1}
tuning:
  temperature: 0.8
  feature_dropout: 0.3 # without it, tuning learns a small training split by heart
  recipe: {epochs: 10, lr: 3e-4, decay_after: 6, half_life: 1.2}
