_target_: pragdiv.listeners.bag.BagListener.load
trained: bag # the entry of `models` that trains it
