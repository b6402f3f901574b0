_target_: pragdiv.decoding.decoder.Decoder
rule:
  _target_: pragdiv.decoding.rules.RationalSpeechActs
  alpha: ${alpha}
  carry_belief: ${carry_belief}
  softmax_of_probabilities: ${rsa_softmax}
search:
  _target_: pragdiv.decoding.beam.Beam
  width: ${beam_width}
  max_length: ${max_length}
  length_penalty: ${length_penalty}
plausibility: ${plausibility}
allow_unknown: ${allow_unknown}
word_cost: ${word_cost}
