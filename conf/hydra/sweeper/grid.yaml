_target_: hydra_plugins.pragdiv.GridSweeper
