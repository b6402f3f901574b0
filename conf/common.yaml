# pragdiv/config/schema.py gives each key's type, default and meaning, and --help prints them.
defaults:
  - pragdiv/CommonSettings
  - _self_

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
