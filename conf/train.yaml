defaults:
  - common
  - _self_
  - models: [adaptive, vse, mcn]
  - dataset: shapes
  - listener: null # trained after the speaker, if it needs training; null is the data set's default
  - logger: wandb
  - experiment: null
  - override hydra/job_logging: plain
  - override hydra/hydra_logging: quiet

model: null # train only this one of `models`
resume: true # go on with an interrupted run of the same settings
save_seconds: 300 # the most work that a kill can cost
workers: 0 # processes that load batches

trainer: # any argument of Lightning's Trainer
  max_epochs: null # null leaves it to each model's recipe
  devices: 1

hydra:
  job:
    name: train
