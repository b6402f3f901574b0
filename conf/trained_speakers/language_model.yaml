_target_: pragdiv.speakers.pretrained.tuned.TunedSpeaker.load
