# @package _global_
# For sweep.py: accuracy against CIDEr for every method but faithful. The guided ones need a trained listener, such as
#   python train.py dataset=coco model=vse backbone=facebook/dinov2-small
grid: frontier
photo_metrics: [entailment, fluency]
