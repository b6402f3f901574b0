# @package _global_
defaults:
  - coco

rewards:
  listener: {weight: 2.75, temperature: 2.5} # the detector is too sure of the pictures that it was trained on
tuning:
  feature_dropout: 0.1 # more also hides the details that tell pictures apart
  recipe: {epochs: 8, decay_after: 4}
