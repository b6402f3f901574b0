_target_: pragdiv.listeners.outside.FileListener
name: file
answers: null # choices or boxes from an outside listener or a human study
box_unit: null # pixels, fraction, percent or thousandths; null is pixels, unless the boxes look relative
