colours:
  _target_: my_methods.ColourWords
  colours: [red, orange, yellow, green, teal, blue, purple, pink, brown]
