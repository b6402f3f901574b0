_target_: torch.optim.lr_scheduler.CosineAnnealingLR
T_max: null # the whole training
eta_min: 0
interval: step # or epoch
