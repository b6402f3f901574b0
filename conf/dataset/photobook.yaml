# @package _global_
dataset:
  _target_: pragdiv.data.photobook.PhotoBookDataModule
  name: photobook
  root: ${data_root}
  download: ${download}
  min_count: 2
  items: null # a file of Takmaz et al.'s test items, to take the place of the test split
  images: null # ROOT/photobook/images
  archive:
    url: https://raw.githubusercontent.com/nicofirst1/speaker-adaptation/165c740c29a8c54f274909408c9c45c3e33e311d/dataset
  splits_url: https://raw.githubusercontent.com/dmg-photobook/ref-gen-photobook/99cd169485378fed3e60285ce69c3ee3c03097d6/chain-extraction/data
  image_url: https://raw.githubusercontent.com/dmg-photobook/ref-gen-photobook/99cd169485378fed3e60285ce69c3ee3c03097d6/models

models:
  bag:
    recipe: {epochs: 4, batch_size: 256, lr: 4e-3, decay_after: 2, half_life: 0.6}
  l0:
    hidden: 64
    recipe: {epochs: 4, batch_size: 128, decay_after: 2, half_life: 0.6}
