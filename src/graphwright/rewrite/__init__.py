"""Patterns, rules, and the worklist engine that applies them."""

from graphwright.rewrite.pattern import Capture, any_of, captures, const, op, sole
from graphwright.rewrite.rule import Declined, Rule, RuleBuilder, rule

__all__ = [
    "Capture",
    "Declined",
    "Rule",
    "RuleBuilder",
    "any_of",
    "captures",
    "const",
    "op",
    "rule",
    "sole",
]
