fluency:
  _target_: pragdiv.metrics.judges.Fluency
  model: distilbert/distilgpt2 # any causal language model, by name or folder
