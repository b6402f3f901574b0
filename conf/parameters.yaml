# A decoder's own parameters are those of these keys that its file interpolates.
alpha: 1
lambda: 0.5
k: 10
p: 0.9
min_p: 0.1
temperature: 1
beam_width: 5
max_length: 20
plausibility: 0
carry_belief: false
rsa_softmax: ${as_authors}
samples: 20
candidates: 20
guide: vse
guide_checkpoint: null
guide_weight: 0.9
guide_fit: 0
