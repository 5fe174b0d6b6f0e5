# The published configuration (arXiv:2303.07364, 2411.02628), for JetClass on GPUs.
data:
  train_jets: 10_000_000

density:
  mode: per_class
  head: joint
  network: &network {width: 256, layers: 8, heads: 4, feedforward: 256, kinematics: false}
  training: &training
    epochs: 30
    batch_size: 100
    optimizer: adam
    learning_rate: 1e-3
    final_learning_rate: 1e-6
    decay: cosine
    warmup: 0
    weight_decay: 1e-5
    clip: null
    reflections: false
    validate_every: 20000

synthetic:
  train_jets: 10_000_000
  val_jets: 500_000
  test_jets: 2_000_000

classifier:
  mode: per_task
  architecture: transformer
  network: *network
  training: *training

emd:
  jets: 3000

controls:
  jets: 50_000
  checkpoints: 8
  source_epochs: null
