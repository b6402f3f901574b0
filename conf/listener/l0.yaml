_target_: pragdiv.listeners.l0.L0Listener.load
trained: l0 # the entry of `models` that trains it
