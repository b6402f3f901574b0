_target_: pragdiv.listeners.dual_encoder.DualEncoder
name: siglip2
model: google/siglip2-base-patch16-224 # a name on the model hub, or a folder
