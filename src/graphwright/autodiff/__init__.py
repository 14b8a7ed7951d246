"""Reverse-mode differentiation, as TensorFlow's SymbolicGradient does it."""

from graphwright.autodiff.backward import gradient_of_body, gradient_of_op

__all__ = ["gradient_of_body", "gradient_of_op"]
