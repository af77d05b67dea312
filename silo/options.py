"""Options, each declared once. Its type checks it, and its help serves both `help()` and `--help`."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, fields
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, ParamSpec, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta

from silo.phrases import bad_option

Count = Annotated[int, Meta(ge=0, description="a whole number of 0 or more")]
Positive = Annotated[int, Meta(ge=1, description="a whole number of 1 or more")]
Length = Annotated[int, Meta(ge=1, lt=2**31, description="a whole number of 1 or more")]
Name = Annotated[str, Meta(description="a field's name or number")]
Names = Annotated[Sequence[str], Meta(description="a list of names, each once")]
TwoNames = Annotated[Sequence[str], Meta(min_length=2, max_length=2, description="2 names")]
TwoOrThreeNames = Annotated[Sequence[str], Meta(min_length=2, max_length=3, description="2 or 3 names")]

Fields = ParamSpec("Fields")
Made = TypeVar("Made")
Result = TypeVar("Result")
_EXPECTED = {bool: "True or False", int: "a whole number", str: "text"}


class Option(NamedTuple):
    default: Any
    help: str
    unset: str
    group: str
    read: Callable[[Any], Any] | None
    flag: dict[str, Any]


def option(default: Any, help: str, *, unset: str = "", group: str = "", read: Any = None, **flag: Any) -> Any:
    """Declares a field's default and its help. `unset` describes the default, and `read` converts a value first.

    The other keywords shape its flag: `short`, `hidden` for none at all, `most_values` that may follow it,
    `whole_variable` if its variable is one value though it may be repeated, `takes_paths` if a shell's glob may
    follow it too, and those of `click.Option`.
    """
    return Option(
        default, help, unset or (str(default) if default and default is not MISSING else ""), group, read, flag
    )


class _Signature:
    """Without the annotations' constraints and the private fields, which would fill the screen in `help()`."""

    def __get__(self, _: object, owner: Any) -> inspect.Signature:
        _, *parameters = inspect.signature(owner.__init__).parameters.values()
        return inspect.Signature([one.replace(annotation=one.empty) for one in parameters if one.name[0] != "_"])


class Options:
    """The base of a frozen dataclass whose fields are options."""

    declared: ClassVar[dict[str, Option]] = {}
    __signature__ = _Signature()

    def __init_subclass__(cls) -> None:
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Option)}
        for name, declared in own.items():
            if declared.default is MISSING:
                delattr(cls, name)
            else:
                setattr(cls, name, declared.default)
        cls.declared = {
            name: each for base in cls.__bases__ for name, each in getattr(base, "declared", {}).items()
        } | own
        helps = [f"{name}: {help_of(declared)}" for name, declared in cls.declared.items()]
        cls.__doc__ = "\n\n".join([inspect.cleandoc(cls.__doc__ or ""), textwrap.indent("\n".join(helps), "  ")])

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            value, declared = getattr(self, field.name), self.declared.get(field.name)
            if value is not field.default:
                value = declared.read(value) if declared and declared.read else value
                object.__setattr__(self, field.name, checked(field.name, value, field.type))

    def identity(self) -> dict[str, Any]:
        """Gives its class's name and every option, for storing."""
        return {"name": type(self).__name__} | {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


def without_defaults(kind: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the values that are the defaults of the dataclass `kind`. Never store the result."""
    defaults = {field.name: field.default for field in fields(kind)}
    return {name: value for name, value in values.items() if value != defaults.get(name, MISSING)}


def takes_the_fields_of(kind: Callable[Fields, Made]) -> Callable[[Callable[[Made], Result]], Callable[Fields, Result]]:
    """Makes a function of one Options object into a function of its fields, for type checkers and `help()` too."""

    def decorate(function: Callable[[Made], Result]) -> Callable[Fields, Result]:
        @functools.wraps(function)
        def call(*arguments: Fields.args, **keywords: Fields.kwargs) -> Result:
            return function(kind(*arguments, **keywords))

        call.__doc__, vars(call)["__signature__"] = kind.__doc__, inspect.signature(kind)
        return call

    return decorate


def help_of(declared: Option) -> str:
    return declared.help + (f" [default: {declared.unset}]" if declared.unset else "")


def essence(kind: Any) -> tuple[Any, tuple[str, ...], str | None]:
    """Gives an annotation's bare type, its choices, and what it expects in words.

    A type without words is not checked.
    """
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType) and inner[1:] == (NoneType,):
        return essence(inner[0])
    if origin is Annotated:
        return get_origin(inner[0]) or inner[0], (), inner[1].description
    if origin is Literal:
        return str, inner, f"one of {', '.join(inner)}"
    return kind, (), _EXPECTED.get(kind)


def checked(name: str, value: Any, kind: Any) -> Any:
    bare, _, expected = essence(kind)
    if expected is None:
        return value
    plain = _plain(value, bare)
    try:
        msgspec.convert(plain, kind)
    except msgspec.ValidationError:
        raise bad_option(name, expected, value) from None
    if kind in (Names, Names | None) and plain and len(set(plain)) < len(plain):
        raise bad_option(name, expected, value)
    return plain


def _plain(value: Any, bare: Any) -> Any:
    """Takes what plainly means one thing: NumPy's scalars, a column's number for its name, any iterable for a list."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if bare is bool and isinstance(value, int) and value in (0, 1):
        return bool(value)
    if bare is Sequence and value is not None:
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return tuple(str(item).lower() if isinstance(item, bool) else _plain(item, str) for item in items)
    if hasattr(value, "__index__") and not isinstance(value, bool) and bare in (int, str):
        return bare(value)
    return value
