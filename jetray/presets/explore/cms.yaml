# The CMS 2011 Open Data analysis of arXiv:1908.08542, for the MOD HDF5 files.
read:
  min_pt: 399  # on pT × JEC
  max_pt: 401
  max_eta: 1.9
  min_quality: 2
  remove_pileup: true

prepare:
  radius: 0.5
  pt: 400

emd:
  R: 0.5

histogram:
  low: 0
  high: 120
