_target_: my_models.ColourSpeaker
