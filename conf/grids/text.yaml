# For inputs that are text. The samplers' temperatures span the likelihoods that ES and RSA reach.
cells:
  - decoder=greedy,beam
  - decoder=nucleus p=0.9 temperature=0.3,0.5,0.7,1
  - decoder=es lambda=0.9,0.8,0.7,0.5,0.4,0.3
  - decoder=rsa alpha=0.5,1,2,5
  - decoder=reconstruct
  - decoder=human
