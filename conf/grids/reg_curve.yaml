# The REG paper's tables, and the λ curve of its Figure 2.
cells:
  - decoder=greedy,beam
  - decoder=es lambda=0.9,0.8,0.7,0.6,0.5,0.4,0.3,0.2,0.1
  - decoder=rsa alpha=0.5,1,5
  - decoder=human
