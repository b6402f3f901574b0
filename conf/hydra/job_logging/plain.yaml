version: 1
formatters:
  plain:
    format: "%(message)s"
  dated:
    format: "%(asctime)s %(levelname)s %(message)s"
handlers:
  console:
    class: logging.StreamHandler
    formatter: plain
    stream: ext://sys.stdout
  file:
    class: logging.FileHandler
    formatter: dated
    filename: ${hydra.runtime.output_dir}/${hydra.job.name}.log
    encoding: utf-8
    delay: true
root:
  level: WARNING
  handlers: [console, file]
loggers:
  pragdiv:
    level: INFO
disable_existing_loggers: false
