spice:
  _target_: pragdiv.metrics.spice.Spice
  tokeniser: ${tokeniser}
  corenlp: null  # a folder with CoreNLP 3.6.0's two jars; null takes them from the user's cache, or downloads them
  download: ${download}
  url: https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip
  sha256: null
