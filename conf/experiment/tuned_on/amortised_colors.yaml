# @package _global_
defaults:
  - colors

rewards:
  listener: {temperature: 2}
  word_cost: {weight: 0.015}
tuning:
  anchor: 0.02
