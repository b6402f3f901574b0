# One Slurm job per cell. Add your site's settings, such as hydra.launcher.partition=gpu.
defaults:
  - submitit_slurm

timeout_min: 720
cpus_per_task: 4
gpus_per_node: 1
mem_gb: 32
array_parallelism: 16
max_num_timeout: 20 # a job that runs out of time is queued again, and goes on where it stopped
