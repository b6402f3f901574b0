# @package _global_
# Rennie et al. 2017: train.py trains the speaker, and then tunes it on CIDEr.
defaults:
  - override /rewards: [cider]

tuning:
  anchor: 0 # CIDEr holds it to people's language
