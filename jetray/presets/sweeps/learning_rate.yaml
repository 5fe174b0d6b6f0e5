# The densities' held-out loss as a function of the learning rate. No trial is stopped early.
sweep:
  measure: loss
  axes:
    density.training.learning_rate: [2.5e-3, 5e-3, 1e-2, 2e-2, 4e-2]
