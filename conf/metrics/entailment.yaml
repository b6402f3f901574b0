entailment:
  _target_: pragdiv.metrics.judges.Entailment
  model: cross-encoder/nli-deberta-v3-small # any model with a label for contradiction, by name or folder
