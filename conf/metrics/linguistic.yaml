linguistic:
  _target_: pragdiv.metrics.linguistic.Linguistic
  tagger: en_core_web_sm  # an installed spaCy pipeline or a folder; the paper used en_core_web_lg
