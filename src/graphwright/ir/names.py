"""Names that are not taken."""

from collections.abc import Container


def free_name(wanted: str, taken: Container[str], suffixes: dict[str, int]) -> str:
    """`wanted`, or that with a number. `suffixes` remembers how far each search has come."""
    name = wanted
    while name in taken:
        suffixes[wanted] = suffix = suffixes.get(wanted, 0) + 1
        name = f"{wanted}_{suffix}"
    return name
