"""`jetray emd`: the distances between all pairs of jets in files."""
