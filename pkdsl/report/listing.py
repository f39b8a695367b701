"""What `pkdsl compile` shows: the equations, as text, LaTeX or JAX, and how they will be solved."""

from typing import TYPE_CHECKING, Any

from pkdsl.compiler import compile_program
from pkdsl.compiler.program import Features, Program
from pkdsl.compiler.source import jax_source
from pkdsl.language.model import CheckedModel
from pkdsl.report.equations import LATEX, PLAIN, equations

if TYPE_CHECKING:
    from pkdsl.data import Population

FORMS = ("equations", "latex", "jax")


def _assumed_features(model: CheckedModel) -> Features:
    """Without data: boluses into the first state, and whatever the dose controls are there for."""
    routed = {name for _, targets in model.routes for name in targets}
    infused = tuple(state.name for state in model.states if state.rate or state.duration)
    controlled = {s.name for s in model.states if s.lag or s.bioavailability or s.transit} | routed | {*infused}
    dosed = tuple(state.name for position, state in enumerate(model.states) if state.name in controlled or not position)
    return Features(dosed, infused, occasions=(1,) * len(model.random))


def _plan(program: Program, assumed: bool) -> list[str]:
    dynamics = program.dynamics
    ways = {
        "Linear, solved exactly in closed form": dynamics.closed_form,
        "Linear, solved exactly by the matrix exponential": dynamics.matrix,
        "Solved numerically, by Tsit5 or where stiff by Kvaerno5": dynamics.ode,
        "Mu-referenced, so sharing a random effect's derivative": program.shared,
        "With derivatives of their own": program.directions,
    }
    plan = [f"{way}: {', '.join(names)}." for way, names in ways.items() if names]
    if dynamics.switches:
        plan.append(f"Conditions whose changes the solver locates: {len(dynamics.switches)}.")
    if assumed and program.states:
        plan.append(
            f"Without DATA, this assumes doses into {', '.join(program.features.dosed)} and constant covariates."
        )
    return plan


def listing(model: CheckedModel, form: str, population: Population | None) -> dict[str, Any]:
    if population is None:
        features = _assumed_features(model)
    else:
        from pkdsl.engine.schedule import features_of

        features = features_of(model, population)
    program = compile_program(model, features)
    if form == "latex":
        text = (
            "\\begin{align*}\n"
            + " \\\\\n".join(f"{a} &{relation} {b}" for a, relation, b in equations(model, LATEX))
            + "\n\\end{align*}"
        )
    else:
        text = jax_source(program) if form == "jax" else "\n".join(map(" ".join, equations(model, PLAIN)))
    dynamics = program.dynamics
    solved = {
        "closed_form": list(dynamics.closed_form),
        "matrix_exponential": list(dynamics.matrix),
        "ode": list(dynamics.ode),
    }
    return {
        "form": form,
        "text": text,
        "plan": _plan(program, population is None),
        "states": solved,
        "mu_referenced": list(program.shared),
    }
