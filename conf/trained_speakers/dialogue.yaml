_target_: pragdiv.speakers.dialogue.DialogueSpeaker.load
