# @package _global_
dataset:
  _target_: pragdiv.data.tangrams.TangramsDataModule
  name: tangrams
  root: ${data_root}
  download: ${download}
  min_count: 2
  train: null # a corpus of Refbank. null is boyce2024_interaction, or Hawkins's cued one if that is the test
  test: hawkins2020_characterizing_cued
  unseen: false # true takes the test split's shapes out of train and val
  images: null # ROOT/refbank/image_data/images
  archive:
    url: https://raw.githubusercontent.com/refbank/refbank-import/b55cb0da954f77e5314d12e6137671ef170cdae6
  image_url: ${.archive.url}/image_data

models:
  bag:
    recipe: {lr: 1e-3}
  l0:
    hidden: 64
    recipe: {epochs: 5, batch_size: 128, decay_after: 2, half_life: 0.6}
