# @package _global_
dataset:
  _target_: pragdiv.data.shapes.ShapesDataModule
  name: shapes
  train: 4000
  val: 500
  test: 500
  seed: 0
  min_count: 5

# Thirty words need no large model.
models:
  adaptive:
    embedding: 64
    hidden: 128
    dropout: 0
    recipe: {epochs: 7, batch_size: 120, lr: 3e-3}
  vse:
    embedding: 64
    joint: 128
    warmup: 100 # a vague text fits many scenes, so its hardest negative is seldom a wrong one
    dropout: 0
    recipe: {epochs: 5, lr: 3e-3}
  l0:
    embedding: 16
    hidden: 32
    dropout: 0
    recipe: {epochs: 2, batch_size: 128, lr: 5e-3, decay_after: 1, half_life: 1}
