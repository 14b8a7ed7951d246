"""The undo log, which lets a failed pass be taken back without a copy of the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Journal:
    def __init__(self) -> None:
        self._entries: list[tuple[Any, ...]] = []
        self._depth = 0
        self.edits = 0
        """Counts every edit, so that a caller can tell whether anything changed."""

    def record(self, undo: Callable[..., object], *arguments: Any) -> None:
        """Note how to take back the edit that was just made."""
        self.edits += 1
        if self._depth:
            self._entries.append((undo, *arguments))

    def assign(self, owner: object, field: str, value: Any) -> None:
        """Set a field, undoably."""
        old = getattr(owner, field)
        setattr(owner, field, value)
        self.record(setattr, owner, field, old)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Take back every edit made inside if an exception leaves. Transactions nest."""
        start, edits = len(self._entries), self.edits
        self._depth += 1
        try:
            yield
        except Exception:
            while len(self._entries) > start:
                undo, *arguments = self._entries.pop()
                undo(*arguments)
            self.edits = edits
            raise
        finally:
            self._depth -= 1
            if not self._depth:
                self._entries.clear()
