# The default for Colors in Context. p=1 is plain sampling.
cells:
  - decoder=greedy,beam
  - decoder=nucleus p=0.7,1
  - decoder=es lambda=0.7,0.5,0.3
  - decoder=rsa alpha=1,2,5
  - decoder=human
