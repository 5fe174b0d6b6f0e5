"""The role of each column of a table. `resolver.resolve_layout` determines it for every input.

Declared layouts are in `layouts.py` and `delphes.py`, and `declared.py` matches them to a table.
The other modules infer columns from their names and values.
"""
