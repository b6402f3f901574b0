_target_: pragdiv.listeners.vse.VseListener.load
trained: vse # the entry of `models` that trains it
