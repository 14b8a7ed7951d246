"""What to optimize: the interface and the state that a model must keep."""
