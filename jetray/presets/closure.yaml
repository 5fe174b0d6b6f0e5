# A closure test: the full study on jets sampled from a known density. To use a trained model as
# the truth, set data.truth to its run directory, and data.background and data.signals to its classes.
data:
  truth: analytic
  background: prong1
  signals: [prong2, soft, prong3]
  train_jets: 200_000
  val_jets: 5000
  test_jets: 50_000

density:
  network: {layers: 3, heads: 4}
  training: {epochs: 1, batch_size: 256}

synthetic:
  train_jets: 60_000
  val_jets: 5000
  test_jets: 50_000

classifier:
  training: {epochs: 4, batch_size: 256}

controls:
  jets: 4000
  source_epochs: 1
