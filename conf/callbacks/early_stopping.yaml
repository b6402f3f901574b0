early_stopping: # takes the place of the recipe's patience
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: null # each model's own score
  patience: 3
  min_delta: 0
