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

images: null # your own pictures, to be told from each other

hydra:
  job:
    name: evaluate
