# @package _global_
# White et al. 2020: a speaker that sees the distractors is paid for being understood, and pays for each word.
defaults:
  - override /rewards: [listener, word_cost]

models:
  adaptive:
    sees_distractors: true
tuning:
  sees_distractors: true
  anchor: 0.05 # nothing else holds it to people's language
