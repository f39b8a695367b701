"""Finds the changes of a network that other parameters can undo, as `tvcl` undoes a factor in `tvcl * nn(WT)`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pkdsl.analysis.evaluating import evaluator, fitted_expressions, parameter_values
from pkdsl.analysis.formula_fitting import Freedom
from pkdsl.analysis.formulas import Shift
from pkdsl.analysis.network_sites import Usage
from pkdsl.data.population import Floats, Ints
from pkdsl.language.model import Apply, Expr, Number
from pkdsl.stats.domains import Domains

_STEP, _EXACT, _ITERATIONS = 1e-6, 1e-9, 60
_TRIAL = 1.1


def _get_output_index(call: Expr) -> int:
    """Which of the network's outputs an application selects."""
    assert isinstance(call, Apply) and isinstance(call.args[1], Number)
    return int(call.args[1].value)


@dataclass(frozen=True, eq=False)
class Redundancy:
    """`leaves` are the states, covariates, times and effects at some visited points."""

    usage: Usage
    domains: Domains
    natural: Floats
    leaves: Mapping[str, Any]

    def _equations(self, natural: Floats, outputs: Mapping[Expr, Any], stretches: Mapping[int, float]) -> Floats:
        """[expression, point]: the model's right-hand sides, and the network's inputs."""
        model = self.usage.model
        value = evaluator(model, {**parameter_values(model, natural), **self.leaves}, outputs)
        spreads = [entry for block in model.random for row in block.covariance for entry in row]
        rows = [value(expr) for expr in (*fitted_expressions(model), *spreads) if not isinstance(expr, Number)]
        rows += [value(x) * stretches.get(k, 1.0) for k, own in enumerate(self.usage.inputs) for x in own.inner]
        return np.nan_to_num(np.array(np.broadcast_arrays(np.zeros(1), *rows), float), posinf=0.0, neginf=0.0)

    @cached_property
    def _outputs(self) -> dict[Expr, Any]:
        value = evaluator(self.usage.model, {**parameter_values(self.usage.model, self.natural), **self.leaves})
        return {call: value(call) for call in self.usage.applications}

    def _undo(self, shifts: Mapping[int, Shift], among: Ints) -> tuple[Floats, bool]:
        """By Gauss-Newton on these coordinates, and whether that succeeds. `shifts` is by output."""
        outputs = {}
        for call, values in self._outputs.items():
            shift = shifts.get(_get_output_index(call), Shift())
            outputs[call] = (values - shift.offset) / shift.scale
        wanted = self._equations(self.natural, self._outputs, {k: x for s in shifts.values() for k, x in s.stretches})
        sizes = np.abs(wanted).max(1, keepdims=True) + 1e-12

        def misfit(free: Floats) -> Floats:
            return (
                (self._equations(self.domains.to_natural(free, self.natural)[0], outputs, {}) - wanted) / sizes
            ).ravel()

        free = self.domains.to_free(self.natural)
        error = misfit(free)
        for _ in range(_ITERATIONS if len(among) else 0):
            slopes = np.array([misfit(free + _STEP * own) - error for own in np.eye(len(free))[among]]) / _STEP
            step = np.zeros(len(free))
            step[among] = np.linalg.lstsq(slopes.T, -error, rcond=1e-7)[0]
            step /= max(np.abs(step / self.domains.reach(free, self.natural)).max(), 1.0)
            if not np.linalg.norm(after := misfit(free + step)) < 0.999 * np.linalg.norm(error):
                break
            free, error = free + step, after
        return free, bool(np.abs(error).max() < _EXACT)

    def _takers(self, output: int, shift: Shift) -> list[int] | None:
        """The coordinates that undo this exactly, if that can be done. A parameter with a prior is never redundant."""
        plain = [p.kind in ("real", "vector") and not p.prior for p in self.domains.parameters for _ in p.elements]
        free, exact = self._undo({output: shift}, np.flatnonzero(np.array(plain)[self.domains.free]))
        return np.flatnonzero(np.abs(free - self.domains.to_free(self.natural)) > 1e-6).tolist() if exact else None

    @cached_property
    def _found(self) -> tuple[dict[int, Freedom], Ints]:
        freedoms, takers = {}, set()

        def undone(output: int, shift: Shift) -> bool:
            takers.update((own := self._takers(output, shift)) or ())
            return own is not None

        for output in self.usage.outputs:
            pivot = next((x for x in (0.0, -1.0, 1.0) if undone(output, Shift(_TRIAL, x * (1 - _TRIAL)))), None)
            # An input's scale is shared by all outputs, so no one formula can decide it.
            inputs = range(len(self.usage.inputs)) if len(self.usage.outputs) == 1 else ()
            stretches = tuple(k for k in inputs if undone(output, Shift(stretches=((k, _TRIAL),))))
            size = 0.01 * max(np.abs(values).max() for values in self._outputs.values())
            freedoms[output] = Freedom(pivot, undone(output, Shift(offset=size)), stretches)
        return freedoms, np.array(sorted(takers), int)

    def freedom(self, output: int) -> Freedom:
        return self._found[0][output]

    @property
    def takers(self) -> Ints:
        """The elements that take over from a formula."""
        return self.domains.free[self._found[1]]

    def absorbed(self, shifts: Mapping[int, Shift]) -> Floats:
        """The parameters at which formulas, without their shifts, do what they would do with them."""
        natural = self.natural.copy()
        if len(self.takers):
            natural[self.takers] = self.domains.to_natural(self._undo(shifts, self._found[1])[0], natural)[0][
                self.takers
            ]
        return natural

    def drains(self, output: int, states: set[str]) -> bool:
        """Whether more of this output makes one of these states fall."""
        model = self.usage.model
        known = {**parameter_values(model, self.natural), **self.leaves}
        more = {c: x + 1e-3 * np.abs(x).max() * (_get_output_index(c) == output) for c, x in self._outputs.items()}
        before, after = evaluator(model, known, self._outputs), evaluator(model, known, more)
        return any(np.nansum(after(s.derivative) - before(s.derivative)) < 0 for s in model.states if s.name in states)
