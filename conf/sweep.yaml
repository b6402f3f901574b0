defaults:
  - common
  - pragdiv/EvaluationSettings
  - pragdiv/SpeakerSettings
  - pragdiv/DecoderParameters
  - pragdiv/SweepSettings
  - _self_
  - dataset: null # the checkpoint's
  - decoder: beam
  - listener: null # the data set's default
  - metrics: [overlap, diversity, linguistic, informativity, truthfulness]
  - rewards: null # for Lab.reward, and for the experiments that train.py takes too
  - logger: wandb
  - experiment: null
  - override hydra/job_logging: plain
  - override hydra/hydra_logging: quiet
  - override hydra/sweeper: grid

hydra:
  mode: MULTIRUN
  job:
    name: sweep
  help:
    header: |
      Evaluates many settings, and ends in a table and a report.

      Examples:
        ${pragdiv.command:}
        ${pragdiv.command:} decoder=rsa alpha=0.5,1,5
        ${pragdiv.command:} decoder=es,rsa seed=0,1 hydra/launcher=slurm
