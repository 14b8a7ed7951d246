"""Tables and progress. Whatever comes from a model is shown as text, never obeyed."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot send commands to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: bool) -> None:
    """Aligned columns. With `numbers`, all but the first are set flush right."""
    cells = [[printable(str(cell)).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * min(width, 40) for width in widths])
    for row in cells:
        rest = [c.rjust(w) if numbers else c.ljust(w) for c, w in zip(row[1:], widths[1:])]
        print("  ".join([row[0].ljust(widths[0]), *rest]).rstrip())


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.2f} GB"


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner with the current stage and the time so far, if a person is watching."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("")
        yield lambda stage: display.update(task, description=printable(stage))
