# @package _global_
defaults:
  - coco
