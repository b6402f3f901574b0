_target_: pragdiv.listeners.reconstructing.Reconstructor.load
trained: reconstructor # the entry of `models` that trains it
