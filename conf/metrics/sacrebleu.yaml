sacrebleu:
  _target_: pragdiv.metrics.sacre_bleu.SacreBleu
