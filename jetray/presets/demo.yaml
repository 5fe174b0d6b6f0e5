# The default values, which every other preset and config file inherits. Takes minutes on two cores.
seed: 0

data:
  files: []  # empty: the bundled sample
  truth: null
  not_weights: []
  background: qcd
  signals: [top, w, z, hgg]
  train_jets: null  # the maximum per class; null: all
  val_jets: null
  test_jets: null

binning:
  edges: published
  pt_edges: 40
  eta_edges: 30
  phi_edges: 30
  max_constituents: 128

density:
  mode: shared
  head: kernel
  init_from: null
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
  architecture: pairwise
  network: {width: 32, layers: 2, heads: 2, feedforward: 64, kinematics: true}
  training:
    <<: *training
    epochs: 4
    batch_size: 128
    learning_rate: 8e-3
    weight_decay: 0.5

emd:
  jets: 300

controls:
  jets: 1500
  checkpoints: 4
  source_epochs: 16
  unbinned: false

analysis:
  working_points: []  # signal efficiencies, in addition to 50% and 30%
  min_pt: null
  max_pt: null
  min_mass: null
  max_mass: null

resources:
  device: auto
  workers: null
  actors: null
  actors_per_gpu: 1
  wait_minutes: 60
