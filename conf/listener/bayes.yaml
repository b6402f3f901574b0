_target_: pragdiv.listeners.reasoning.Bayes
name: bayes
speaker: null # a run's folder or its adaptive.ckpt; null is the speaker that is being evaluated
