_target_: pragdiv.listeners.dual_encoder.DualEncoder
name: clip
model: openai/clip-vit-base-patch32 # a name on the model hub, or a folder
