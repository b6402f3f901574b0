_target_: pragdiv.speakers.pretrained.language.PretrainedLanguageSpeaker
model: HuggingFaceTB/SmolLM2-135M-Instruct
