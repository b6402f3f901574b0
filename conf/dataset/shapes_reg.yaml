# @package _global_
dataset:
  _target_: pragdiv.data.shapes.ShapesRegDataModule
  name: shapes_reg
  train: 800
  val: 60
  test: 150
  seed: 0
  min_count: 3

# Thirty words need no large model.
models:
  adaptive:
    embedding: 64
    hidden: 128
    dropout: 0.1
    recipe: {epochs: 6, lr: 3e-3}
  vse:
    embedding: 64
    joint: 128
    warmup: 100 # a vague text fits many scenes, so its hardest negative is seldom a wrong one
    dropout: 0
    recipe: {lr: 3e-3}
  mcn:
    image_size: 72
    embedding: 64
    width: 64
    dropout: 0
    recipe: {lr: 3e-3}
  l0:
    embedding: 16
    hidden: 32
    dropout: 0
    recipe: {epochs: 3, lr: 5e-3, decay_after: 2, half_life: 1}
