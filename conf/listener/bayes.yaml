_target_: pragdiv.listeners.reasoning.Bayes
name: bayes
speaker: null # a run's folder, or a pretrained model's preset, name or folder; null is the speaker being evaluated
