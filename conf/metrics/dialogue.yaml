dialogue:
  _target_: pragdiv.metrics.dialogue.Dialogue
