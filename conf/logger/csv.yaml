_target_: pragdiv.tracking.local.CsvTracker
output_root: ${output_root}
