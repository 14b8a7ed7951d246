"""The rewrite rules, one module for each family. Earlier rules are tried first."""

from graphwright.rewrite import Rule
from graphwright.rules import forwarding, fusion, tensor_lists, weights

_FAMILIES = (forwarding, tensor_lists, weights, fusion)

RULES = tuple(
    rule for family in _FAMILIES for rule in vars(family).values() if isinstance(rule, Rule)
)
