_target_: my_models.ColourListener
