_target_: pragdiv.speakers.pretrained.language.PretrainedLanguageSpeaker
model: google/flan-t5-small
