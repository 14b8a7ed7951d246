"""What is in a model, for someone who has never seen it."""
