"""A program as JAX source, to read or to take elsewhere. The engine runs the same operations on jets."""

import math
from collections.abc import Iterable

from pkdsl.compiler.program import DOSE_TIME, DOSED, Program, arguments_of
from pkdsl.errors import OptionError
from pkdsl.language.dependencies import references
from pkdsl.language.model import LAST_DOSE, TIME, Apply, Expr, Number, Ref

_TEMPLATES = {
    "ipow": "{} ** {}",
    "pow": "jnp.power({}, {})",
    "min": "jnp.minimum({}, {})",
    "max": "jnp.maximum({}, {})",
    "ifelse": "jnp.where({} != 0, {}, {})",
    "and": "1.0 * (({} != 0) & ({} != 0))",
    "or": "1.0 * (({} != 0) | ({} != 0))",
    "not": "1.0 * ({} == 0)",
    "logistic": "jax.nn.sigmoid({})",
    "softplus": "jax.nn.softplus({})",
    "loggamma": "jax.scipy.special.gammaln({})",
    "normcdf": "jax.scipy.special.ndtr({})",
    **{
        op: f"1.0 * ({{}} {sign} {{}})"
        for op, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items()
    },
}


def _operation(op: str, args: list[str]) -> str:
    if op in ("add", "mul"):
        return (" + " if op == "add" else " * ").join(args)
    if op == "pick":
        return f"jnp.array([{', '.join(args[1:])}])[jnp.int32({args[0]}) - 1]"
    return _TEMPLATES.get(op, f"jnp.{op}({{}})").format(*args)


def _network(program: Program, expr: Apply, args: list[str]) -> str:
    """`p` holds each network as a function. The solver's way of holding ReLUs during a step changes no value."""
    if expr.op == "pattern":
        return "None"
    layers = program.networks[getattr(expr.args[0], "name", "")].layers
    function, output, *rest = args
    rest, count = rest[expr.op == "held_network" :], layers[0].inputs
    offsets = ", ".join(f"{j}: {u}" for j, u in zip(rest[count::2], rest[count + 1 :: 2], strict=True))
    given = [*rest[:count], *[f"offsets={{{offsets}}}"] * bool(offsets)]
    return f"{function}({', '.join(given)})" + f"[{output}]" * (layers[-1].units > 1)


def _function(program: Program, title: str, results: Iterable[str]) -> str:
    results = list(results)
    needed = set(results)
    for name, expr in reversed(program.definitions.items()):
        needed |= references(expr) if name in needed else set()
    local = {state: f"y[{position}]" for position, state in enumerate(program.states)} | {TIME: "t"}
    local |= {LAST_DOSE: 'p["dose"]', DOSE_TIME: '(t - p["tad"])', DOSED: "1.0"}
    local |= {name: f"p.get({name!r}, 0.0)" for name in needed if name.startswith("@") and ":" in name}

    def operand(expr: Expr) -> str:
        if isinstance(expr, Number):
            return f"{expr.value:.17g}" if math.isfinite(expr.value) else f'float("{expr.value}")'
        assert isinstance(expr, Ref)
        return local.get(expr.name, f"p[{expr.name!r}]")

    lines = []
    for name, expr in program.definitions.items():
        if name in needed and isinstance(expr, Apply):
            local[name] = f"x{len(lines)}"
            args, is_network = list(map(operand, expr.args)), expr.op in ("network", "held_network", "pattern")
            lines.append(
                f"{local[name]} = {_network(program, expr, args) if is_network else _operation(expr.op, args)}"
            )
        elif name in needed:
            local[name] = operand(expr)
            if lines and not name.startswith("@") and lines[-1].startswith(f"{local[name]} "):
                lines[-1] += f"  # {name}"
    lines.append(f"return jnp.array([{', '.join(operand(Ref(name)) for name in results)}], float)")
    return "\n    ".join([f"def {title}(t, y, p):", *lines])


def jax_source(program: Program) -> str:
    if program.recurrent:
        raise OptionError("a recurrent network has no right-hand side to show as JAX")
    header = f"# y holds {', '.join(program.states) or 'nothing'}.\n"
    header += "# p has each parameter, network, effect and covariate, and tad and dose if the model uses them."
    functions = {"initial": list(program.initial.values()), "rhs": list(program.dynamics.derivatives.values())}
    functions |= {f"output_{position}": arguments_of(d) for position, d in enumerate(program.outputs.values(), 1)}
    parts = [_function(program, title, results) for title, results in functions.items() if results]
    return "\n\n\n".join([f"{header}\nimport jax\nimport jax.numpy as jnp", *parts])
