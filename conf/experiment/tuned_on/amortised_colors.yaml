# @package _global_
defaults:
  - colors

rewards:
  listener: {temperature: 2}
  word_cost: {weight: 0.004}
tuning:
  anchor: 0.004
