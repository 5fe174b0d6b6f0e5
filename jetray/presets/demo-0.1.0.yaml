# The networks and samples of the demo in jetray 0.1.0, which that release also used for `--data`.
# A rerun of such a command reads this file, so that it keeps the run's stages. Do not retune it.
density:
  mode: shared
  head: factorised
  network: {width: 64, layers: 2, heads: 2, feedforward: 128, kinematics: true}
  training: &training
    epochs: 8
    batch_size: 64
    optimizer: muon
    learning_rate: 1e-2
    final_learning_rate: 1e-6
    decay: linear
    warmup: 0.05
    weight_decay: 0.1
    clip: 1.0
    reflections: true
    precision: auto
    validate_every: 5000

synthetic:
  train_jets: 10000
  val_jets: 1000
  test_jets: 4000

classifier:
  mode: shared
  network: {width: 48, layers: 2, heads: 2, feedforward: 96, kinematics: true}
  training:
    <<: *training
    epochs: 4
    batch_size: 128
    learning_rate: 8e-3

emd:
  jets: 300

controls:
  jets: 1500
  checkpoints: 4
  source_epochs: 10
  unbinned: false
