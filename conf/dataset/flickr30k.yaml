_target_: pragdiv.data.karpathy.KarpathyDataModule
name: flickr30k
root: ${data_root}
download: ${download}
min_count: 5
count_restval: ${count_restval}
annotations: null # ROOT/flickr30k/dataset_flickr30k.json
images: null # ROOT/flickr30k/images; their publisher gives them out on request only
archive:
  url: https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip
  sha256: 4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817
  size: 36745453
