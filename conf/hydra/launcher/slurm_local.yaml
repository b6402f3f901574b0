# The same path as `slurm` without a cluster. It starts all jobs at once, so keep the sweep small.
defaults:
  - submitit_local

timeout_min: 720
