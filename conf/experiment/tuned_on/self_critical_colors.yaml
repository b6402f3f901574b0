# @package _global_
defaults:
  - colors
