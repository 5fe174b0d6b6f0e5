# The default values, which every other preset and config file of `jetray explore` inherits.
seed: 0

data:
  files: []  # empty: the bundled sample
  run: null

prepare:
  centre: auto  # auto: true for jets, false for whole events
  rotate: auto
  reflect: auto
  radius: null
  rescale: true
  pt: auto  # the mean

emd:
  R: auto  # the jets' radius; 1 for whole events
  beta: 1
  measure: euclidean

sample:
  core_minutes: 10
  map_jets: auto
  reference_jets: auto
  landmarks: auto

histogram:
  observable: auto  # mass; thrust for whole events
  bins: 12
  low: auto
  high: auto
  medoids: 4

map:
  medoids: auto  # derived from the number of jets, up to 25
  perplexity: 30
  colours: []  # empty: a standard set

anomaly:
  orders: [0.5, 1, 2]

resources:
  actors: auto
