"""The jobs behind the commands. Each one runs inside `job.open_job`."""
