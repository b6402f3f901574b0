# @package _global_
defaults:
  - coco

tuning:
  feature_dropout: 0.15 # more also hides the details that tell pictures apart
