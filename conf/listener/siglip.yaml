_target_: pragdiv.listeners.dual_encoder.DualEncoder
name: siglip
model: google/siglip-base-patch16-224 # a name on the model hub, or a folder
