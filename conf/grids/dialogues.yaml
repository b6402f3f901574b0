# The default for repeated games. Add history=own for self-play, or history=given,none to compare.
cells:
  - decoder=greedy,beam
  - decoder=nucleus p=0.9 temperature=0.7,1
  - decoder=es lambda=0.7,0.5 plausibility=0.1
  - decoder=rsa alpha=0.5,1 # from 2 on, many tangram texts repeat a word until they are cut
  - decoder=convention
  - decoder=human
