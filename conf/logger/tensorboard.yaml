_target_: pragdiv.tracking.local.TensorBoardTracker
output_root: ${output_root}
