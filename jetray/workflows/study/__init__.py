"""`jetray run`: the tagging-limit study, and the commands that use a finished one."""
