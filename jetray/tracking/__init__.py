"""All use of MLflow: the logger, the server and the UI."""
