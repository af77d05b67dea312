"""Renders a template, and notes which message it was at while it wrote each stretch of the text.

The notes come from the template's own loops, so nothing that a message says can move them.
"""

from itertools import accumulate
from time import monotonic
from typing import Any, NamedTuple

import jinja2
import msgspec
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context

from silo.chat.bounds import MOST_BYTES, Bounds
from silo.chat.sandbox import Sandbox

_BUFFERED = nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock
"""The kinds of block whose output reaches the text later, or never."""

_BYTES_TO_ENCODE = 8
"""The least memory that each character of the rendered text takes later, when it is encoded."""

Span = tuple[int, int]


class Visit(msgspec.Struct, eq=False, gc=False):
    """One pass of a loop over a message."""

    loop: int
    message: dict[str, Any]
    role: object


class TracedText(msgspec.Struct, gc=False):
    start: int
    end: int
    visit: Visit | None
    """The visit during which the text was written, or None outside the loops over messages."""

    @property
    def role(self) -> object:
        return self.visit and self.visit.role


class Rendered(NamedTuple):
    text: str
    stretches: list[TracedText]
    """The text, divided by the visit that wrote each stretch. No stretch is empty."""
    marked: list[Span]
    """The spans that stand between `generation` marks."""
    messages: list[Any]
    """The messages, as the template got them."""


class _GenerationMarks(Extension):
    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.FilterBlock(body, nodes.Filter(None, "_marked", [], [], None, None)).set_lineno(line)


class TracedTemplate:
    def __init__(self, source: str) -> None:
        """Compiles a template with the hooks that trace it. Raises jinja2.TemplateError, or PastBounds."""
        self._bounds = Bounds()
        self._bounds.start({})
        sandbox = Sandbox(self._bounds, _GenerationMarks)
        sandbox.filters.update(_marked=self._mark, _next=self._next, _bound=self._bound)
        sandbox.filters.update(_tick=self._tick, _sized=self._sized)
        tree = sandbox.parse(source)
        self.source, self.has_marks = source, any(found.name == "_marked" for found in tree.find_all(nodes.Filter))
        self._loops = 0
        self._add_hooks(tree, None)
        _add_ticks(tree, is_hooked=True)
        self._template = sandbox.from_string(tree.set_environment(sandbox))  # type: ignore[arg-type]
        self._globals = dict(self._template.globals)

    def render(self, variables: dict[str, Any]) -> Rendered:
        """Runs the template, and notes which message each stretch came from. Raises whatever it does, or PastBounds."""
        self._pieces: list[str] = []
        self._visits: list[Visit] = []
        self._changes: list[tuple[int, Visit | None]] = [(0, None)]
        self._marks: list[tuple[int, str]] = []
        self._bounds.start(variables)
        # A list grows while it is extended, so the hooks see how much has been written.
        self._pieces.extend(self._template.root_render_func(self._context(variables)))
        places = [0, *accumulate(map(len, self._pieces))]
        self._bounds.allow(_BYTES_TO_ENCODE * places[-1])
        stretches: list[TracedText] = []
        start, visit = 0, None
        for at, following in (*self._changes, (len(self._pieces), None)):
            if start < (end := places[at]):
                start = stretches.pop().start if stretches and stretches[-1].visit is visit else start
                stretches.append(TracedText(start, end, visit))
            start, visit = end, following
        text = "".join(self._pieces)
        if self._marks and not all(text.startswith(own, places[at]) for at, own in self._marks):
            raise jinja2.TemplateError("its generation marks stand inside a macro or a set block. Put them around it")
        marked = [(places[at], places[at] + len(own)) for at, own in self._marks if own]
        return Rendered(text, stretches, marked, variables["messages"])

    def _context(self, variables: dict[str, Any]) -> Context:
        template = self._template
        return Context(template.environment, self._globals | variables, template.name, template.blocks)

    def _add_hooks(self, parent: nodes.Node, counting: int | None) -> None:
        """Adds calls to the template's loops that note each message visited.

        `counting` is the number of the enclosing loop, if that goes over a range and so may look its message up.
        """
        for field in ("body", "elif_", "else_"):
            hooked = []
            for node in getattr(parent, field, ()):
                hooked.append(node)
                if isinstance(node, nodes.For):
                    self._loops = loop = self._loops + 1
                    counts = isinstance(node.iter, nodes.Call) and getattr(node.iter.node, "name", "") == "range"
                    self._add_hooks(node, loop if counts else None)
                    node.body.insert(0, _hook("_next", node.target, loop))
                    hooked.append(_hook("_next", None, loop))
                elif isinstance(node, nodes.Assign) and counting and isinstance(node.node, nodes.Getitem):
                    hooked.append(_hook("_bound", node.target, counting))
                elif not isinstance(node, _BUFFERED):
                    self._add_hooks(node, counting)
            if hooked:
                setattr(parent, field, hooked)

    # A filter that takes the context is never worked out ahead, and is called past the sandbox's slow checks.

    @jinja2.pass_context
    def _next(self, context: Context, item: Any, loop: int) -> None:
        if monotonic() > self._bounds.next_look:
            self._bounds.look()
        visits = self._visits
        if visits and visits[-1].loop == loop:
            visits.pop()
            self._changes.append((len(self._pieces), visits[-1] if visits else None))
        if type(item) is dict and "role" in item:
            visits.append(visit := Visit(loop, item, item["role"]))
            self._changes.append((len(self._pieces), visit))

    @jinja2.pass_context
    def _bound(self, context: Context, item: Any, loop: int) -> None:
        if not (self._visits and self._visits[-1].loop == loop):
            self._next(context, item, loop)

    @jinja2.pass_context
    def _mark(self, context: Context, text: str) -> str:
        self._marks.append((len(self._pieces), text))
        return text

    @jinja2.pass_context
    def _tick(self, context: Context, item: None, loop: int) -> None:
        if monotonic() > self._bounds.next_look:
            self._bounds.look()

    @jinja2.pass_context
    def _sized(self, context: Context, value: Any) -> Any:
        if isinstance(value, (str, list)) and len(value) > MOST_BYTES:
            self._bounds.allow(len(value))
        return value


def _add_ticks(parent: nodes.Node, is_hooked: bool) -> None:
    """Makes the bounds be checked wherever a template can repeat itself or double a value."""
    for node in parent.iter_child_nodes():
        _add_ticks(node, is_hooked and not isinstance(node, _BUFFERED))
        if isinstance(node, nodes.Macro) or (isinstance(node, nodes.For) and not is_hooked):
            node.body.insert(0, _hook("_tick", None, 0))
        elif isinstance(node, nodes.Assign) and any(node.find_all((nodes.Add, nodes.Concat))):
            node.node = nodes.Filter(node.node, "_sized", [], [], None, None).set_lineno(node.lineno)


def _hook(name: str, target: nodes.Node | None, loop: int) -> nodes.Node:
    item = nodes.Name(target.name, "load") if isinstance(target, nodes.Name) else nodes.Const(None)
    return nodes.ExprStmt(nodes.Filter(item, name, [nodes.Const(loop)], [], None, None)).set_lineno(1)
