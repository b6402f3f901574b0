# @package _global_
# After Luo et al. 2018: the speaker is paid for CIDEr, for being understood and for supported words,
# and pays for repeating itself.
defaults:
  - override /rewards: [cider, listener, support, repeats]

rewards:
  listener: {weight: 1.5}
tuning:
  sees_distractors: true # false gives their speaker, which sees the target alone
  anchor: 0 # CIDEr holds it to people's language
