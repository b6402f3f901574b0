_target_: pragdiv.data.refcoco.RefCocoDataModule
name: refcocog
root: ${data_root}
download: ${download}
min_count: 3
count_restval: ${count_restval}
split_by: umd
refs: null # ROOT/refcocog/refs(SPLIT_BY).p
instances: null # ROOT/refcocog/instances.json
images: null # ROOT/coco/train2014, or the RefCOCO API's ROOT/images/mscoco/images/train2014
archive:
  url: https://web.archive.org/web/20220413012904id_/https://bvisionweb1.cs.unc.edu/licheng/referit/data/refcocog.zip
  sha256: 3d1f7e5b2ff2205940bf59de55f861f5f2cc1403fb980669933a7f9af1aa8211
  size: 56712951
image_url: http://images.cocodataset.org # HTTPS fails on this name
image_archives:
  train2014:
    url: http://images.cocodataset.org/zips/train2014.zip
    sha256: ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775
    size: 13510573713
    images: 82783
