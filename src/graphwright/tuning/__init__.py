"""Time candidates in TensorFlow on this machine, and keep the fastest."""
