"""Methods built on the EMD: neighbours, medoids, t-SNE and dimension."""
