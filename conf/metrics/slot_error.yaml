slot_error:
  _target_: pragdiv.metrics.slots.SlotError
