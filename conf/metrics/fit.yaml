fit:
  _target_: pragdiv.metrics.truthfulness.Fit
  model: openai/clip-vit-base-patch32 # CLIPScore's own. Any dual encoder, by name or folder
