"""HTML in which every plain string is text."""

import html

from graphwright.report.text import printable


class Markup(str):
    """HTML that this package made. Anything else is escaped."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """An element. `class_` stands for the attribute `class`."""
    written = "".join(f' {key.rstrip("_")}="{_escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{written}>{''.join(map(_escape, children))}</{name}>")


def _escape(content: object) -> str:
    if isinstance(content, Markup):
        return content
    return html.escape(printable(str(content)))
