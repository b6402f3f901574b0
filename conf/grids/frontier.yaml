# Every method but faithful and reconstruct, which need guides of their own.
# ES and RSA are spaced closely around 90% of beam's CIDEr, where the report compares them.
cells:
  - decoder=greedy,beam
  - decoder=topk,nucleus,minp,typical temperature=0.7
  - decoder=es lambda=0.8,0.75,0.7,0.65,0.5,0.3
  - decoder=rsa alpha=0.5,1,1.5,2,5
  - decoder=es lambda=0.7,0.6,0.3 plausibility=0.1
  - decoder=rsa alpha=1,2,5 plausibility=0.1
  - decoder=es_control lambda=0.8,0.7,0.5
  - decoder=es_sample lambda=0.7,0.5 temperature=0.5
  - decoder=rsa_sample alpha=1,5 temperature=0.5
  - decoder=rerank guide_weight=0.9,0.97 temperature=0.7
  - decoder=guided guide_weight=0.9,0.97
  - decoder=frontier lambda=0.85,0.7,0.5,0.3
  - decoder=human
