# The default for speaker=server, which can only sample. Reranking is left out while its guide is not trained.
cells:
  - decoder=greedy
  - decoder=nucleus p=0.9 temperature=0.7,1
  - decoder=rerank samples=8
  - decoder=human
