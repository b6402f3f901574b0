_target_: pragdiv.reporting.tracking.TensorBoardTracker
output_root: ${output_root}
