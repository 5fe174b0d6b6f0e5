# For JetClass on GPUs: the demo's method at the paper's scale. The network size and the epochs
# are extrapolated from 21,000 jets per class: see docs/scaling-study.md.
data:
  train_jets: 10_000_000
  val_jets: 100_000

density:
  network: &network {width: 256, layers: 10, heads: 4, feedforward: 512, kinematics: true}
  training: &training
    epochs: 3
    batch_size: 2048
    learning_rate: 1.5e-3
    warmup: 0.01
    weight_decay: 0.05
    validate_every: 5000

synthetic:
  train_jets: 10_000_000
  val_jets: 100_000
  test_jets: 2_000_000

classifier:
  network: *network
  training:
    <<: *training
    epochs: 6
    learning_rate: 1e-3

emd:
  jets: 3000

controls:
  jets: 50_000
  checkpoints: 8
  source_epochs: null
