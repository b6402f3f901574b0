listener:
  _target_: pragdiv.rewards.listener.ListenerReward
  weight: 1
  temperature: 1
  listener: null # a file of conf/listener; null is detector for photographs' captions, reconstructor for text, else l0
  checkpoint: null # a trained one; with null, train.py trains it
