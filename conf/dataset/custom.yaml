_target_: pragdiv.data.custom.CustomDataModule
name: custom
file: null # JSON Lines, CSV, TSV, or JSON in COCO's or Karpathy's format
images: null # the folder that image names start from; by default, the file's own
min_count: 1
count_restval: ${count_restval}
