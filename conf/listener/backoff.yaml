_target_: pragdiv.listeners.backoff.Backoff.load
trained: bag # the entry of `models` that trains it
pretrained: # for games with a picture that it was not trained on
  _target_: pragdiv.listeners.dual_encoder.DualEncoder
  name: siglip
  model: google/siglip-base-patch16-224
