meteor:
  _target_: pragdiv.metrics.meteor.Meteor
  tokeniser: ${tokeniser}
