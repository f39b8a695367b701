"""Two reference solvers, which integrate explicit doses from one breakpoint to the next."""

import itertools
import math
import warnings
from dataclasses import dataclass

import numpy as np
from engine.differential.models import list_time_breakpoints, merge_parts
from engine.differential.regimens import expand_records
from scipy.integrate import ODEintWarning, odeint
from scipy.special import expit

# Time is clipped this far inside a segment, so that a condition on time is constant there.
TIME_MARGIN = 1e-9
MAX_TRANSIT_DOSES = 32
GEOMETRIC_GRID = np.geomspace(1e-4, 1e4, 220)
UNIFORM_GRID = np.linspace(0, 1, 41)
FUNCTIONS = {name: getattr(math, name) for name in ("exp", "log", "sin", "cos", "floor", "pi")} | {
    "mod": lambda x, y: x % y,
    "ifelse": lambda condition, x, y: x if condition else y,
    "logistic": lambda x: float(expit(x)),
}


class ReferenceSolverError(Exception):
    pass


@dataclass
class Segment:
    start: float
    length: float
    infusion_rate: float
    last_dose_time: float  # infinite before the first dose
    transit_doses: list[tuple[float, float]]  # (age at `start`, amount)


@dataclass
class Solution:
    observed: np.ndarray  # [observation, state]
    times: np.ndarray  # a dense grid, which includes the histories of steady states
    values: np.ndarray  # [time, state]
    in_history: np.ndarray  # [time]

    @property
    def scale(self):
        return np.abs(self.values[~self.in_history]).max(axis=0)


class System:
    """The first `part_count` parts of a problem, as Python functions. Regrowing states are held as logarithms."""

    def __init__(self, problem, part_count=None):
        self.problem, self.parts = problem, problem.structure.parts[:part_count]
        self.states = list(merge_parts(self.parts, "derivatives"))
        self.logarithmic, self.accumulating, is_amount = (
            np.isin(self.states, [name for part in self.parts for name in getattr(part, attribute)])
            for attribute in ("regrowing", "accumulators", "amounts")
        )
        self.atol = np.where(is_amount, 1e-16 * problem.amount, 1e-11)
        self.namespace = FUNCTIONS | problem.values
        initial = merge_parts(self.parts, "initial")
        self.initial = np.array([eval(initial.get(name, "0.0"), self.namespace) for name in self.states])
        self.initial[self.logarithmic] = np.log(self.initial[self.logarithmic])
        self.transit_shape = problem.values["ntransit"] + 1
        self.transit_rate = self.transit_shape / problem.values["mtt"]
        self.max_step = problem.values["period"] / 8 if problem.structure.periodic else math.inf
        if any(part.calibrated_growth for part in self.parts):
            # A logarithm grows linearly, and a longer step could pass the carrying capacity undetected.
            self.max_step = min(self.max_step, 2 / problem.values["growth"])

    def list_rtols(self, rtol):
        """A logarithm's accuracy is set by `atol`, so that it does not fall with the logarithm's magnitude."""
        return np.where(self.logarithmic, rtol / 100, rtol)

    def compile_function(self, expressions):
        """A function of `t`, `tad` and the solver's state vector that returns the values of `expressions`."""
        lines = ["def evaluate(t, tad, y):", f"{', '.join(self.states)}, = y.tolist()"]
        lines += [f"{name} = exp(min({name}, 200))" for name in itertools.compress(self.states, self.logarithmic)]
        for name, expression in merge_parts(self.parts, "variables").items():
            # A concentration that is negative by less than `atol` has no real power.
            lines.append(f"C = max({expression}, 0.0)" if name == "C" else f"{name} = {expression}")
        lines.append(f"return [{', '.join(expressions)}]")
        exec("\n    ".join(lines).replace("^", "**").replace("&&", "and"), self.namespace)
        return self.namespace["evaluate"]

    def list_segments(self, epoch):
        """Each segment of `epoch`, with the bolus at its start and its end time."""
        problem, values = self.problem, self.problem.values
        transit, lag = problem.structure.transit, values["lag"] * problem.structure.lag
        transit_duration = (self.transit_shape + 7 * math.sqrt(self.transit_shape) + 25) / self.transit_rate
        dose_times, amounts, rates = np.array(epoch.doses).reshape(-1, 3).T
        starts = dose_times + lag
        ends = starts + (transit_duration if transit else amounts / np.where(rates > 0, rates, np.inf))
        breakpoints = [epoch.history_start, epoch.start, epoch.end, *problem.regimen.all_times, *problem.crossings]
        breakpoints += [*dose_times, *starts, *(starts + values["mtt"] if transit else ends)]
        if time_input := self.parts[0].time_input:
            breakpoints += list_time_breakpoints(time_input, values, epoch.history_start, epoch.end, dose_times)
        breakpoints = sorted({float(time) for time in breakpoints if epoch.history_start <= time <= epoch.end})
        for start, end in itertools.pairwise(breakpoints):
            active = (starts <= start) & (start < ends)
            transit_doses = np.c_[start - starts[active], amounts[active]].tolist() if transit else []
            last_dose_time = max(dose_times[dose_times <= start].tolist(), default=math.inf)
            segment = Segment(start, end - start, float(rates[active].sum()), last_dose_time, transit_doses)
            yield segment, amounts[(starts == start) & (ends == start)].sum(), end

    def solve(self, integrate, history_length):
        """`integrate(segment, y)` returns times from the segment's start, and the state vector at each."""
        observed, times, values, in_history = [], [], [], []
        y = self.initial
        for epoch in expand_records(self.problem.regimen, history_length):
            accumulated = y if epoch.history_start < epoch.start else self.initial
            y = self.initial
            for segment, bolus, end in self.list_segments(epoch):
                y = np.where(self.accumulating & (segment.start == epoch.start), accumulated, y)
                y[0] += bolus
                offsets, trajectory = integrate(segment, y)
                y = trajectory[-1]
                times.append(segment.start + offsets)
                values.append(trajectory)
                in_history.append(np.full(len(offsets), end <= epoch.start))
                if end > epoch.start and end in self.problem.regimen.all_times:
                    observed.append(y)
        observed, values = np.array(observed), np.concatenate(values)
        for array in (observed, values):
            array[:, self.logarithmic] = np.exp(array[:, self.logarithmic])
        return Solution(observed, np.concatenate(times), values, np.concatenate(in_history))


def run_odeint(function, y, times, restarts_left=20, **options):
    """After a discontinuity LSODA may keep a tiny step size. It is then restarted from where it stopped."""
    values, info = odeint(function, y, times, mxstep=1000, full_output=True, **options)
    if info["message"] == "Integration successful.":
        return values
    if not restarts_left or not info["message"].startswith("Excess work"):
        raise ReferenceSolverError(f"odeint failed: {info['message']}")
    index = 1 + np.argmax(info["tcur"] < times[1:])
    remaining_times = np.r_[info["tcur"][index - 1], times[index:]]
    return np.r_[values[:index], run_odeint(function, values[index], remaining_times, restarts_left - 1, **options)[1:]]


def solve_with_scipy(system, history_length, rtol=1e-11):
    """LSODA on the generator's Python right-hand side, which does not use pkdsl."""
    derivatives = merge_parts(system.parts, "derivatives").items()
    evaluate = system.compile_function(
        f"({expression}) / max({name}, 1e-300)" if logarithmic else expression
        for (name, expression), logarithmic in zip(derivatives, system.logarithmic, strict=True)
    )
    shape, rate = system.transit_shape, system.transit_rate
    log_normalizer = math.log(rate) - math.lgamma(shape)

    def integrate(segment, y):
        start, length, infusion_rate, last_dose_time, transit_doses = vars(segment).values()
        earliest = min(TIME_MARGIN, length / 2)
        latest = length - earliest

        def compute_derivatives(y, offset):
            t = start + (earliest if offset < earliest else latest if offset > latest else offset)
            result = evaluate(t, t - last_dose_time if t > last_dose_time else 0.0, y)
            result[0] += infusion_rate
            for age, amount in transit_doses:
                if (x := rate * (age + offset)) > 0:
                    result[0] += amount * math.exp(log_normalizer + (shape - 1) * math.log(x) - x)
            return result

        offsets = np.union1d(GEOMETRIC_GRID[: GEOMETRIC_GRID.searchsorted(length)], length * UNIFORM_GRID)
        options = {"tcrit": [length], "hmax": min(length / 4, system.max_step), "atol": system.atol}
        return offsets, run_odeint(compute_derivatives, y, offsets, rtol=system.list_rtols(rtol), **options)

    try:
        with warnings.catch_warnings(action="ignore", category=ODEintWarning):
            return system.solve(integrate, history_length)
    except ArithmeticError as error:
        raise ReferenceSolverError(f"the right-hand side failed: {error}") from error


def build_diffrax_solver(model):
    """Tsit5 on `model.functions().rhs`. The returned function compiles once for all problems of a structure."""
    import diffrax
    import jax
    from jax import numpy as jnp

    functions = model.functions()

    @jax.jit
    def integrate_segment(y, scalars, transit_doses, parameters, logarithmic, rtol, atol):
        start, length, infusion_rate, last_dose_time, max_step, shape, rate, log_normalizer = scalars
        margin = jnp.minimum(TIME_MARGIN, length / 2)

        def compute_derivatives(offset, y, _):
            t = start + jnp.clip(offset, margin, length - margin)
            states = jnp.where(logarithmic, jnp.exp(jnp.clip(y, -690, 200)), jnp.abs(y))
            covariates = {"tad": jnp.maximum(t - last_dose_time, 0)}
            result = functions.rhs(t, states, dict(zip(functions.init, parameters, strict=True)), covariates=covariates)
            # The equations are reflected at 0, because a state that is negative by less than `atol` has no real power.
            result = jnp.where(logarithmic, result / states, jnp.where(y < 0, jnp.abs(result), result))
            x = jnp.maximum(rate * (transit_doses[:, 0] + offset), 1e-300)
            transit = jnp.sum(transit_doses[:, 1] * jnp.exp(log_normalizer + (shape - 1) * jnp.log(x) - x))
            return result.at[0].add(infusion_rate + transit)

        controller = diffrax.PIDController(rtol=rtol, atol=atol, dtmax=max_step)
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(compute_derivatives), diffrax.Tsit5(), 0.0, length, jnp.minimum(max_step, 1e-3), y,
            stepsize_controller=controller, adjoint=diffrax.ForwardMode(), max_steps=200_000, throw=False,
        )  # fmt: skip
        return jnp.where(solution.result == diffrax.RESULTS.successful, solution.ys, jnp.nan)

    def solve_with_diffrax(system, history_length):
        assert list(functions.state_names) == system.states
        parameters = np.array([system.problem.values[name] for name in functions.init], float)
        shape, rate = system.transit_shape, system.transit_rate
        constants = [shape, rate, math.log(rate) - math.lgamma(shape)]
        state_options = system.logarithmic, system.list_rtols(1e-10), system.atol

        def integrate(segment, y):
            transit_doses = np.zeros((MAX_TRANSIT_DOSES * system.problem.structure.transit, 2))
            transit_doses[: len(segment.transit_doses)] = np.reshape(segment.transit_doses, (-1, 2))
            max_step = min(segment.length / 16, system.max_step / 4)
            scalars = [segment.start, segment.length, segment.infusion_rate, segment.last_dose_time, max_step]
            arguments = np.array(scalars + constants), transit_doses, parameters, *state_options
            if not np.isfinite(trajectory := np.array(integrate_segment(y, *arguments))).all():
                raise ReferenceSolverError(f"diffeqsolve failed in {segment}")
            return np.array([segment.length]), trajectory

        return system.solve(integrate, history_length)

    return solve_with_diffrax
