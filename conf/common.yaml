data_root: ${oc.env:PRAGDIV_DATA,data}
output_root: outputs
cache_root: ${oc.env:PRAGDIV_CACHE,${output_root}/cache}
download: null # null fetches what is missing; true also creates a new data_root; false forbids the network

backbone: null # resnet152 on real data, tiny on the built-in data; in evaluation, the checkpoint's
seed: 0
limit: null # a fixed random subset of the items
device: auto
precision: fp32 # or bf16

# The authors' code departs from the papers' formulas. See docs/metrics.md.
as_authors: false
count_restval: null # whether restval counts towards the vocabulary; null is the opposite of as_authors
allow_unknown: ${as_authors}

hydra:
  run:
    dir: ${output_root}/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${output_root}/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  job:
    chdir: false
