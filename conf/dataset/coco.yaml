_target_: pragdiv.data.karpathy.KarpathyDataModule
name: coco
root: ${data_root}
download: ${download}
min_count: 5
count_restval: ${count_restval}
annotations: null # ROOT/coco/dataset_coco.json
images: null # ROOT/coco, which holds train2014/ and val2014/
archive:
  url: https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip
  sha256: 4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817
  size: 36745453
image_url: http://images.cocodataset.org # HTTPS fails on this name
image_archives:
  train2014:
    url: http://images.cocodataset.org/zips/train2014.zip
    sha256: ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775
    size: 13510573713
    images: 82783
  val2014:
    url: http://images.cocodataset.org/zips/val2014.zip
    sha256: fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0
    size: 6645013297
    images: 40504
