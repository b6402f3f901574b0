_target_: pragdiv.data.refcoco.RefCocoDataModule
name: refcoco+
root: ${data_root}
download: ${download}
min_count: 3
count_restval: ${count_restval}
split_by: unc
refs: null # ROOT/refcoco+/refs(SPLIT_BY).p
instances: null # ROOT/refcoco+/instances.json
images: null # ROOT/coco/train2014, or the RefCOCO API's ROOT/images/mscoco/images/train2014
archive:
  url: https://web.archive.org/web/20220413011656id_/https://bvisionweb1.cs.unc.edu/licheng/referit/data/refcoco+.zip
  sha256: 5f1238112d63199e68da54a28f201471909b21ded7ed79a57d51b4c1443c6b45
  size: 45613210
image_url: http://images.cocodataset.org # HTTPS fails on this name
image_archives:
  train2014:
    url: http://images.cocodataset.org/zips/train2014.zip
    sha256: ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775
    size: 13510573713
    images: 82783
