"""TensorFlow's file formats. This is the only package that knows protobuf."""
