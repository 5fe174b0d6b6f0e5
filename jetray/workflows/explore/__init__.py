"""`jetray explore`: the space of jets, from source files to the report."""
