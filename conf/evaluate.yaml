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
        python evaluate.py decoder=es lambda=0.5
        python evaluate.py dataset=coco predictions=captions.json 'metrics=[overlap,diversity]'
        python evaluate.py speaker=smolvlm 'images=[a.jpg,b.jpg]' decoder=rsa
        python evaluate.py speaker=smolvlm images=photos
