"""Files of tagger scores by jet id, or by file and entry."""
