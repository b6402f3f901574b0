checkpoints: # more epochs than the best one, in the run's folder
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: null # each model's own score
  save_top_k: 3
  filename: "epoch{epoch}"
  auto_insert_metric_name: false
