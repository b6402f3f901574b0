# The default for a pretrained speaker, whose ES and RSA have a plausibility mask by themselves.
cells:
  - decoder=greedy,beam
  - decoder=es lambda=0.7,0.5,0.3
  - decoder=rsa alpha=0.5,1,5
  - decoder=human
