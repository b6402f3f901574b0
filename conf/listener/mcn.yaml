_target_: pragdiv.listeners.mcn.McnListener.load
trained: mcn # the entry of `models` that trains it
