# @package _global_
dataset:
  _target_: pragdiv.data.colors.ColorsDataModule
  name: colors
  root: ${data_root}
  download: ${download}
  min_count: 2
  annotations: null # ROOT/colors/filteredCorpus.csv
  archive:
    url: https://raw.githubusercontent.com/futurulus/coop-nets/01b1710b71358b224494d3329cc31b3cff9e10f6/behavioralAnalysis/humanOutput/filteredCorpus.csv
    sha256: null
    size: null
    zipped: false

models:
  adaptive:
    embedding: 128
    hidden: 128
    attention: 8 # a patch is a single cell
    dropout: 0.1
    recipe: {epochs: 10, batch_size: 64, lr: 3e-3, decay_after: 5, half_life: 1, patience: null}
