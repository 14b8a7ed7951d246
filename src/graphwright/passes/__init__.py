"""The passes, one to a file. `pipeline/table.py` gives their order."""
