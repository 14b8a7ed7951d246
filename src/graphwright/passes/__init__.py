"""The passes, one to a file. `pipeline.PASSES` gives their order."""
