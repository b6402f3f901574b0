defaults:
  - common
  - pragdiv/EvaluationSettings
  - pragdiv/SpeakerSettings
  - pragdiv/DecoderParameters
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

hydra:
  job:
    name: evaluate
  help:
    header: |
      Decodes and scores one setting, or scores a file.

      Examples:
        ${pragdiv.command:} decoder=es lambda=0.5
        ${pragdiv.command:} dataset=coco predictions=captions.json 'metrics=[overlap,diversity]'
        ${pragdiv.command:} speaker=smolvlm 'images=[a.jpg,b.jpg]' decoder=rsa
        ${pragdiv.command:} speaker=smolvlm images=photos
