_target_: pragdiv.tracking.trackers.CsvTracker
output_root: ${output_root}
