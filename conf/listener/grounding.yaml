_target_: pragdiv.listeners.grounding.Grounding
name: grounding
model: google/owlvit-base-patch32 # an OWL-ViT, OWLv2 or Grounding DINO detector, by name or folder
