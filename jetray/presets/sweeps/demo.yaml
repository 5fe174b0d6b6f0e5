# The limit against data and size, in minutes on two cores. Two sizes are too few to fit α.
sweep:
  measure: limit
  axes:
    density.network:
      - {width: 32, feedforward: 64}
      - {width: 64, feedforward: 128}
    data.train_jets: [612, 1225, 2450]
