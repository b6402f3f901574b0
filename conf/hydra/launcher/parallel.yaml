# Several processes on this machine. Each holds its own copy of the models.
defaults:
  - joblib

n_jobs: 2
batch_size: 1
