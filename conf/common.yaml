# pragdiv/settings.py gives each key's type and meaning, and --help prints them.
data_root: ${oc.env:PRAGDIV_DATA,data}
output_root: outputs
cache_root: ${oc.env:PRAGDIV_CACHE,${output_root}/cache}
download: null
columns: {id: null, image: null, text: null, choice: null, participant: null, split: null, category: null, distractors: null, box: null, corners: null}

backbone: null
seed: 0
limit: null
device: auto
batch_size: null
precision: fp32

# The authors' code departs from the papers' formulas. See docs/metrics.md.
as_authors: false
count_restval: null
allow_unknown: ${as_authors}

hydra:
  run:
    dir: ${output_root}/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${output_root}/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S_%f}
  job:
    chdir: false
  help:
    template: |
      ${hydra.help.header}
      Keys, with their values:
      ${pragdiv.keys:}

      Choices for the groups:
      $APP_CONFIG_GROUPS
      --cfg job prints the whole config, and --hydra-help lists Hydra's own flags.
