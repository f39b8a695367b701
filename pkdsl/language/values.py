"""What an expression stands for while it is checked: a scalar, or a collection of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pkdsl.language.diagnostics import Problem, Span, unknown
from pkdsl.language.model import Apply, Expr, Layer, Number, Ref, Text, weight_arrays
from pkdsl.language.scalars import ZERO

LONGEST_VECTOR = 1000
WIDEST_MATRIX = 100


class Array(NamedTuple):
    """A vector or tuple, with a shape of (n,), or a matrix, row by row."""

    shape: tuple[int, ...]
    items: tuple[Expr, ...]

    @property
    def rows(self) -> list[tuple[Expr, ...]]:
        width = len(self.items) // self.shape[0]
        return [self.items[start : start + width] for start in range(0, len(self.items), width)]

    @property
    def labels(self) -> list[str]:
        """What follows the name in each element's name."""
        if len(self.shape) == 1:
            return [f"[{i + 1}]" for i in range(self.shape[0])]
        return [f"[{i + 1},{j + 1}]" for i in range(self.shape[0]) for j in range(self.shape[1])]


class Record(NamedTuple):
    """A named tuple, with the place of each name."""

    fields: dict[str, Value]
    spans: dict[str, Span]


class Identity(NamedTuple):
    """Julia's `I` times `scale`: a matrix that takes its size from its use."""

    scale: Expr


class Network(NamedTuple):
    """A parameter that can be called, with what `fix`, `vary` and `first ∘` have done to it."""

    name: str
    layers: tuple[Layer, ...]
    recurrent: bool
    inputs: tuple[Expr, ...] = ()
    offsets: tuple[tuple[int, Expr], ...] = ()
    single: bool = False


Value = Expr | Array | Record | Identity | Network


def describe(value: Value) -> str:
    if isinstance(value, Array):
        size = "×".join(map(str, value.shape))
        return f"a vector of {size}" if len(value.shape) == 1 else f"a {size} matrix"
    names = {Text: "text", Record: "a named tuple", Identity: "the identity matrix 'I'", Network: "a network"}
    return names.get(type(value), "a single number")


def scalar(value: Value, span: Span | None = None, *, text: bool = False) -> Expr:
    if isinstance(value, Number | Ref | Apply) or (text and isinstance(value, Text)):
        return value
    if isinstance(value, Array):
        advice = f"choose an element, as in x{value.labels[0]}"
    elif isinstance(value, Record):
        advice = "to compare, write '=='"
    elif isinstance(value, Network):
        advice = f"call it, as in {value.name}(x)[1]"
    elif isinstance(value, Text):
        advice = 'text can only be compared with a covariate, as in SEX == "F"'
    else:
        advice = "the model defines no 'I' of its own"
    raise Problem(f"a single number is needed here, but this is {describe(value)}; {advice}", span)


def constant(value: Value, span: Span | None = None) -> float:
    number = scalar(value, span)
    if not isinstance(number, Number):
        raise Problem("this must be a constant: a number, or a name from @const", span)
    return number.value


def whole(value: Value, what: str, largest: int, span: Span | None = None) -> int:
    number = constant(value, span)
    if not (number.is_integer() and 1 <= number <= largest):
        raise Problem(f"{what} must be a whole number from 1 to {largest}, not {number:g}", span)
    return int(number)


def array(shape: tuple[int, ...], items: Iterable[Expr]) -> Array:
    if min(shape) < 1:
        raise Problem("a vector or tuple cannot be empty")
    if max(shape) > (LONGEST_VECTOR if len(shape) == 1 else WIDEST_MATRIX):
        limits = f"{LONGEST_VECTOR} elements in a vector and {WIDEST_MATRIX} rows or columns in a matrix"
        raise Problem(f"this is too large; the limits are {limits}")
    return Array(shape, tuple(items))


def vector(items: Sequence[Expr]) -> Array:
    return array((len(items),), items)


def square(size: int, entry: Callable[[int, int], Expr]) -> Array:
    return array((size, size), (entry(i, j) for i in range(size) for j in range(size)))


def diagonal(entries: Sequence[Expr]) -> Array:
    return square(len(entries), lambda i, j: entries[i] if i == j else ZERO)


def is_matrix(value: Value) -> bool:
    return isinstance(value, Array) and len(value.shape) == 2


def as_vector(value: Value, span: Span | None = None) -> tuple[Expr, ...]:
    if not isinstance(value, Array) or is_matrix(value):
        raise Problem(f"a vector is needed here, but this is {describe(value)}", span)
    return tuple(scalar(item, span) for item in value.items)


def as_square(value: Value, span: Span | None = None) -> list[tuple[Expr, ...]]:
    if isinstance(value, Array) and value.shape in ((value.shape[0],) * 2, (1,)):
        return [tuple(scalar(item, span) for item in row) for row in value.rows]
    raise Problem(f"a square matrix is needed here, but this is {describe(value)}", span)


def elements(value: Value) -> tuple[Expr, ...]:
    return value.items if isinstance(value, Array) else (scalar(value, text=True),)


def broadcast(function: Callable[..., Expr], values: Sequence[Value], *, text: bool = False) -> Value:
    """Applies `function` element by element, repeating scalars."""
    arrays = [value for value in values if isinstance(value, Array)]
    for other in arrays[1:]:
        if other.shape != arrays[0].shape:
            raise Problem(f"the sizes differ: {describe(arrays[0])} and {describe(other)}")

    def at(position: int) -> Expr:
        return function(*(scalar(v.items[position] if isinstance(v, Array) else v, text=text) for v in values))

    return Array(arrays[0].shape, tuple(map(at, range(len(arrays[0].items))))) if arrays else at(0)


def by_position(name: str, layers: tuple[Layer, ...], given: Value, span: Span) -> dict[int, Value]:
    """From one value for every weight in turn, or from a named tuple of some arrays, such as (W1 = …, b2 = …)."""
    arrays = weight_arrays(layers)
    wanted = {key: array.positions for key, array in arrays.items()} | {name: range(sum(x.size for x in layers))}
    values: dict[int, Value] = {}
    for key, value in (given.fields if isinstance(given, Record) else {name: given}).items():
        if key not in wanted:
            raise Problem(unknown("array of weights", key, arrays), span)
        shape = getattr(value, "shape", ())
        is_turned = len(shape) == 2 and (key not in arrays or shape != (*arrays[key].shape, 1)[:2])
        if len(items := elements(value)) != len(wanted[key]) or is_turned:
            size = "×".join(map(str, arrays[key].shape)) if key in arrays else len(wanted[key])
            raise Problem(f"{key} has {size} weights, but this has {'×'.join(map(str, shape)) or 1}", span)
        values |= dict(zip(wanted[key], items, strict=True))
    return values
