# @package _global_
# train.py trains the word detector too, and sweep.py sets decoder=faithful beside ES and RSA.
guides: [detector]
grid: faithful
photo_metrics: [entailment, fluency]
