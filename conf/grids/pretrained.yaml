# The default for a pretrained speaker. Without the mask, ES picks rare tokens of its large vocabulary.
cells:
  - decoder=greedy,beam
  - decoder=es lambda=0.7,0.5,0.3 plausibility=0.1
  - decoder=rsa alpha=0.5,1,5 plausibility=0.1
  - decoder=human
