"""Running models in real TensorFlow. Only `session` imports it, and only when asked to run."""
