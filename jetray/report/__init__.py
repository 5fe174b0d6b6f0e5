"""Tables, figures and HTML pages, rendered from stored results alone."""
