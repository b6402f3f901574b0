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
        ${pragdiv.command:} dataset=refcocog
        ${pragdiv.command:} dataset=coco backbone=resnet50 trainer.max_epochs=3
        ${pragdiv.command:} ckpt_path=outputs/train/RUN trainer.max_epochs=12
        ${pragdiv.command:} dataset=e2e speaker=flan_t5
        ${pragdiv.command:} experiment=paper_coco
        ${pragdiv.command:} dataset=colors experiment=amortised
