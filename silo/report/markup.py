"""HTML as a tree, so that text can only ever be text."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from silo.report.terminal import printable

Child = Element | str


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """In an attribute's name `_` stands for `-`, and one at the end for nothing."""
    element = Element(name, {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def table(header: Iterable[str], rows: Iterable[Iterable[Child]], kind: str = "") -> Element:
    body = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    names = [tag("th", name, scope="col") for name in header]
    return tag("table", *([tag("thead", tag("tr", *names))] if names else []), tag("tbody", *body), class_=kind)
