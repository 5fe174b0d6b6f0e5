# The gap as a function of the classifier's size and training jets, with the demo's densities fixed.
sweep:
  measure: gap
  axes:
    classifier.network:
      - {width: 16, layers: 1, feedforward: 32}
      - {width: 24, layers: 2, feedforward: 48}
      - {width: 48, layers: 2, feedforward: 96}
      - {width: 64, layers: 4, feedforward: 128}
    synthetic.train_jets: [1250, 2500, 5000, 10_000]
