# @package _global_
dataset:
  _target_: pragdiv.data.e2e.E2EDataModule
  name: e2e
  root: ${data_root}
  download: ${download}
  min_count: 5
  train: null # ROOT/e2e/trainset.csv
  val: null # ROOT/e2e/devset.csv
  test: null # ROOT/e2e/testset_w_refs.csv
