"""Which method suits a model, and the objective that each one has."""

from pkdsl.compiler.program import Program
from pkdsl.errors import OptionError
from pkdsl.estimate.conditional import Conditional
from pkdsl.estimate.first_order import FirstOrder
from pkdsl.estimate.objective import Objective, Pooled
from pkdsl.estimate.options import METHODS
from pkdsl.estimate.problem import Problem
from pkdsl.estimate.quadrature import Quadrature

# Nodes per effect, by the number of effects.
_NODES = {1: 61, 2: 25, 3: 11, 4: 7, 5: 5, 6: 4, 7: 3, 8: 3}
# Up to this many effects quadrature is cheap, and Laplace's bias on sparse or discrete data is not worth risking.
_QUADRATURE_BY_DEFAULT = 2
_MOST_NODES = 200_000


def approximate_method(program: Program) -> str:
    """The cheapest that expands about the modes."""
    return "pooled" if not program.effects else "focei" if program.gaussian else "laplace"


def choose_method(program: Program, asked: str | None) -> str:
    if not program.effects:
        if asked not in (None, "pooled", "adam"):
            raise OptionError(f"{METHODS[asked]} integrates over random effects, and the model has none; use pooled")
        return asked or "pooled"
    if asked in ("fo", "foce", "focei") and not program.gaussian:
        outputs = {name: program.outputs[name] for name in program.observed}
        reasons = [f"{name} is {d.family}" for name, d in outputs.items() if d.family not in ("Normal", "LogNormal")]
        reasons += [f"{name} is censored or truncated" for name, d in outputs.items() if d.censored or d.truncated]
        reason = ", ".join(reasons) or "CENS marks some as censored"
        raise OptionError(
            f"{METHODS[asked]} needs exactly known normal or log-normal observations, but {reason}; "
            "use laplace, agq or saem"
        )
    exact = not program.gaussian and len(program.effects) <= _QUADRATURE_BY_DEFAULT
    return asked or ("agq" if exact else approximate_method(program))


def nodes_for(effects: int, asked: int | None) -> int:
    nodes = asked or _NODES.get(effects, 3)
    if nodes**effects > _MOST_NODES or nodes > 150 or (asked is None and effects not in _NODES):
        raise OptionError(
            f"quadrature with {nodes} nodes for each of {effects} random effects is too large; "
            "use saem or laplace, or fewer nodes"
        )
    return nodes


def objective_for(method: str, problem: Problem, nodes: int | None = None) -> Objective:
    match method:
        case "pooled":
            return Pooled(problem)
        case "fo" | "foce":
            return FirstOrder(problem, linear=method == "fo")
        case "laplace" | "agq":
            return Quadrature(problem, 1 if method == "laplace" else nodes_for(problem.effects, nodes))
        case "focei":
            return Conditional(problem)
        case "adam":
            return objective_for(approximate_method(problem.program), problem)
    # SAEM has no objective of its own. This one gives its modes and standard errors.
    return objective_for(choose_method(problem.program, None), problem)
