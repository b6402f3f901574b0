_target_: pragdiv.listeners.detector.Detector.load
trained: detector # the entry of `models` that trains it
