_target_: pragdiv.reporting.tracking.CsvTracker
output_root: ${output_root}
