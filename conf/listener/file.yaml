_target_: pragdiv.listeners.outside.FileListener
name: file
answers: null # choices or boxes from an outside listener or a human study
