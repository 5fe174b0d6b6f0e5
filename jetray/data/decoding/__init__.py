"""From a table's raw columns to particles, labels and jets in GeV."""
