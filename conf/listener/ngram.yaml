_target_: pragdiv.listeners.reconstructing.NgramListener.load
trained: ngram # the entry of `models` that trains it
