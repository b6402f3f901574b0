defaults:
  - common
  - evaluation
  - parameters
  - _self_
  - dataset: null # the checkpoint's
  - decoder: beam
  - listener: null # the data set's default
  - metrics: [overlap, diversity, linguistic, informativity]
  - logger: wandb
  - experiment: null
  - override hydra/job_logging: plain
  - override hydra/hydra_logging: quiet
  - override hydra/sweeper: grid

grid: null # a file of conf/grids; without it and without decoder=, the grid of the data set's paper
separate_splits: false # evaluate pooled splits, such as testA and testB, one by one
baseline: false # set by the sweep, for what it computes only to compare with

hydra:
  mode: MULTIRUN
  job:
    name: sweep
