_target_: pragdiv.tracking.wandb_run.WandbTracker
output_root: ${output_root}
project: pragdiv
entity: null
mode: auto # online if you are logged in, otherwise offline; or online, offline, disabled
download: ${download} # false forbids the network, so runs stay offline
patience: 15 # seconds to wait for the service, before runs are kept offline
