# The captioning paper's 51 cells. Each line is expanded like a command's arguments.
common: distractors=2,4,9
cells:
  - decoder=greedy,beam
  - decoder=topk k=10,25 temperature=0.7,1
  - decoder=nucleus p=0.7,0.9 temperature=0.7,1
  - decoder=es lambda=0.7,0.5,0.3
  - decoder=rsa alpha=0.5,1,5
  - decoder=human
