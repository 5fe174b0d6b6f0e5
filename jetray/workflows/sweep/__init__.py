"""`jetray sweep`: a study repeated over grids of config overrides."""
