"""What every pass is given."""

from dataclasses import dataclass

from graphwright.ir import Module
from graphwright.item.item import Item
from graphwright.log import Log
from graphwright.options import Options
from graphwright.rewrite.engine import RuleSet


@dataclass
class Context:
    item: Item
    options: Options
    rules: RuleSet
    log: Log

    @property
    def module(self) -> Module:
        return self.item.module
