_target_: pragdiv.speakers.pretrained.PretrainedSpeaker
model: HuggingFaceTB/SmolVLM-256M-Instruct
processor:
  do_image_splitting: false
