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
objects: null # ROOT/coco/annotations, whose instances_train2014.json and instances_val2014.json serve CHAIR
objects_archive:
  url: http://images.cocodataset.org/annotations/annotations_trainval2014.zip
  sha256: 031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009
  size: 252872794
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
