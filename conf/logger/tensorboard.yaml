_target_: pragdiv.tracking.trackers.TensorBoardTracker
output_root: ${output_root}
