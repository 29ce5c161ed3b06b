"""An option that the user set and that has no effect is an error. `table.py` lists them all."""
