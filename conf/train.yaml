defaults:
  - common
  - pragdiv/TrainingSettings
  - pragdiv/SpeakerSettings
  - _self_
  - models: [adaptive, dialogue, vse, mcn, l0, bag, language_model, detector, seq2seq, reconstructor, ngram]
  - rewards: null
  - tuning: reinforce
  - optimizer: adam
  - scheduler: null
  - callbacks: null
  - dataset: shapes
  - listener: null # trained after the speaker, if it needs training; null is the data set's default
  - logger: wandb
  - experiment: null
  - optional experiment/tuned_on: ${experiment}_${dataset} # what an experiment changes on one data set
  - override hydra/job_logging: plain
  - override hydra/hydra_logging: quiet

hydra:
  job:
    name: train
  help:
    header: |
      Trains the speaker, and then the listener if that needs training.

      Examples:
        python train.py dataset=refcocog
        python train.py dataset=coco backbone=resnet50 trainer.max_epochs=3
        python train.py ckpt_path=outputs/train/RUN trainer.max_epochs=12
        python train.py dataset=e2e speaker=flan_t5
        python train.py experiment=paper_coco
        python train.py dataset=colors experiment=amortised
