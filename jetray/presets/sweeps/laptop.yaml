# Several hours on two cores, for the jets of `jetray simulate --jets 30000`.
data:
  train_jets: 21_000
  val_jets: 1500

density:
  network: {width: 48, feedforward: 96}
  training: {epochs: 3, learning_rate: 6e-3}

synthetic:
  train_jets: 21_000
  val_jets: 1500
  test_jets: 4000

classifier:
  network: {width: 48, feedforward: 96}
  training: {epochs: 3}

controls:
  jets: 2000
  checkpoints: 2
  source_epochs: null

sweep:
  - name: scaling
    measure: limit
    axes:
      density:
        - {network: {width: 16, layers: 1, feedforward: 32}, training.learning_rate: 1e-2}
        - {network: {width: 28, layers: 2, feedforward: 56}, training.learning_rate: 8e-3}
        - {network: {width: 48, layers: 2, feedforward: 96}, training.learning_rate: 6e-3}
        - {network: {width: 96, layers: 3, feedforward: 192}, training.learning_rate: 4e-3}
      data.train_jets: [778, 2333, 7000, 21_000]
  - name: seeds
    measure: verdict
    axes:
      seed: [0, 1, 2]
  - name: per class
    measure: verdict
    axes:
      density.mode: per_class
      seed: [0, 1, 2]
  - name: gap
    measure: gap
    axes:
      classifier.network:
        - {width: 16, layers: 1, feedforward: 32}
        - {width: 28, layers: 2, feedforward: 56}
        - {width: 48, layers: 2, feedforward: 96}
      synthetic.train_jets: [778, 2333, 7000, 21_000]
