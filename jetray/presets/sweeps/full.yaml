# Variations of the preset `full`, for JetClass on GPUs. Estimate the cost with --dry-run.
preset: full

sweep:
  - name: scaling
    measure: [limit, "null"]
    axes:
      density.network:
        - {width: 64, layers: 4, feedforward: 128}
        - {width: 128, layers: 6, feedforward: 256}
        - {width: 256, layers: 10, feedforward: 512}
        - {width: 384, layers: 14, feedforward: 768}
      data.train_jets: [370_000, 1_100_000, 3_300_000, 10_000_000]
  - name: controls
    measure: verdict
    axes:
      density.mode: [shared, per_class]
      seed: [0, 1, 2]
  - name: gap
    measure: gap
    axes:
      classifier.network:
        - {width: 64, layers: 4, feedforward: 128}
        - {width: 128, layers: 6, feedforward: 256}
        - {width: 256, layers: 10, feedforward: 512}
        - {width: 384, layers: 14, feedforward: 768}
      synthetic.train_jets: [370_000, 1_100_000, 3_300_000, 10_000_000]
