"""Generates model structures by composing parts, and draws their parameter values.

An expression is written once, in the syntax that pkdsl and Python share. A part reads only its own states and those of
earlier parts, so a threshold cannot cause a sliding mode and can be calibrated on the solution of the earlier parts.
"""

import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from engine.differential.regimens import draw_log_uniform


@dataclass
class Part:
    draw_parameters: Callable  # from a `Sampler`
    derivatives: dict[str, str] = field(default_factory=dict)
    initial: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    amounts: tuple[str, ...] = ()  # states in the units of the dose
    regrowing: tuple[str, ...] = ()  # states that are solved in logarithms and compared in relative terms
    accumulators: tuple[str, ...] = ()  # states that no derivative uses
    threshold: Threshold | None = None
    calibrated_growth: bool = False  # `growth` and `kill` are calibrated so that the states reach `nadir`
    time_input: TimeInput | None = None


@dataclass(frozen=True)
class Threshold:
    """`parameter` is calibrated on the trajectory of `state / divisor`. The equations switch at its `multiples`."""

    parameter: str
    state: str
    divisor: str | None = None
    multiples: tuple[float, ...] = (1,)
    near_extremum: bool = False


@dataclass(frozen=True)
class TimeInput:
    """A function of time in [0, 1]. Its discontinuities and pulses are at `center + offset * width + k * period`."""

    expression: str
    offsets: tuple[float, ...]
    repeats: str | None = None  # "period", "day" or "dose"


PHASE = "2 * pi * (t - center) / period"
TIME_INPUTS = [
    TimeInput("(center - width < t < center + width)", (-1, 1)),
    TimeInput("(abs(t - center) < width)", (-1, 1)),
    TimeInput("((t - center)^2 < width^2)", (-1, 1)),
    TimeInput("((t - center + width) * (center + width - t) > 0)", (-1, 1)),
    TimeInput("max(0, 1 - abs(t - center) / width)", (-1, 0, 1)),
    TimeInput("exp(-((t - center) / width)^2 / 2)", (-7, -3, 0, 3, 7)),
    TimeInput("1 / (1 + ((t - center) / width)^2)", (-30, -3, 0, 3, 30)),
    TimeInput("logistic(8 * (t - center + width) / width) * logistic(8 * (center + width - t) / width)", (-4, 0, 4)),
    TimeInput("(center - width < mod(t, 24) < center + width)", (-1, 1), "day"),
    TimeInput("(mod(t, period) >= center - width && mod(t, period) < center + width)", (-1, 1), "period"),
    TimeInput("(abs(mod(t, period) - center) < width)", (-1, 1), "period"),
    TimeInput("((t - period * floor(t / period) - center)^2 < width^2)", (-1, 1), "period"),
    TimeInput("(mod(t - center, period) >= period - width)", (-1, 0), "period"),
    TimeInput(f"(sin({PHASE} + pi / 2) > cos(2 * pi * width / period))", (-1, 1), "period"),
    TimeInput("mod(t - center, period) / period", (0,), "period"),
    TimeInput("mod(floor((t - center) / period), 2)", (0,), "period"),
    TimeInput("abs(sin(pi * (t - center) / period))", (0,), "period"),
    TimeInput(f"(1 + cos({PHASE})) / 2", (0,), "period"),
    TimeInput(f"((1 + cos({PHASE})) / 2)^((period / width)^2 / 20)", (-4, 0, 4), "period"),
    TimeInput("cos(pi * (t - center) / period)^200", (0,), "period"),
    TimeInput(f"exp((cos({PHASE}) - 1) * (period / width)^2 / 40)", (-4, 0, 4), "period"),
    TimeInput("(center - width < tad < center + width)", (-1, 1), "dose"),
    TimeInput("(abs(tad - center) < width)", (-1, 1), "dose"),
    TimeInput("exp(-((tad - center) / width)^2 / 2)", (-4, 0, 4), "dose"),
]

# Functions of `{x}` in [0, 1], each with the multiples of `{c}` at which it switches or is steepest.
SMOOTH_RESPONSES = [
    ("{x} / ({c} + {x})", ()),
    ("({x} / {c})^{h} / (1 + ({x} / {c})^{h})", (1,)),
    ("logistic(5 * {h} * ({x} / {c} - 1))", (1,)),
]
SWITCHED_RESPONSES = [
    ("({x} > {c})", (1,)),
    ("ifelse({x} <= {c}, 0, 1)", (1,)),
    ("(0.9 * {c} < {x} < {c})", (0.9, 1)),
    ("min({x} / {c}, 1)", (1,)),
    ("max(0, {x} - {c}) / ({x} + {c})", (1,)),
    ("(abs({x} - {c}) + {x} - {c}) / (2 * ({x} + {c}))", (1,)),
    ("min(floor(2 * {x} / {c} + 0.5), 2) / 2", (0.25, 0.75)),
    ("mod(min({x} / {c}, 1.5), 1)", (1, 1.5)),
]


class Sampler:
    """Draws one problem's parameter values, and records the range of its rate constants."""

    def __init__(self, rng, structure, regimen):
        self.rng, self.structure, self.regimen = rng, structure, regimen
        self.amount = max(record.amt or 12 * record.rate for record in regimen.records)
        self.rates = []

    def draw(self, low, high):
        return draw_log_uniform(self.rng, low, high)

    def draw_rate(self, low=0.02, high=3, highest=1e3):
        """Usually between `low` and `high`. A steady state or a washout before regrowth excludes slow rates."""
        lowest = 0.06 if self.structure.steady_state or self.structure.regrowth else 1e-4
        highest = min(highest, 30) if self.structure.regrowth else highest
        rate = self.draw(lowest, highest) if self.rng.random() < 0.25 else self.draw(max(low, lowest), high)
        self.rates.append(rate)
        return rate


def build_time_input(time_input):
    def draw_parameters(sampler):
        rng, end = sampler.rng, sampler.regimen.end_time
        if not time_input.repeats:
            return {"center": rng.uniform(0.05, 0.95) * end, "width": sampler.draw(0.05, 4)}
        periods = [period for period in (6, 10, 12, 23.7, 24, 24, 24, 168) if period >= min(end / 40, 23)]
        period = {"period": rng.choice(periods), "day": 24, "dose": 8}[time_input.repeats]
        width = period * sampler.draw(0.004, 0.15)
        return {"period": period, "width": width, "center": rng.uniform(1.1 * width, period - 1.1 * width)}

    return Part(draw_parameters, variables={"input": time_input.expression}, time_input=time_input)


def build_pharmacokinetics(rng, structure, modulated):
    """The dose goes into the first state. `C` is the concentration that drives later parts."""
    oral, peripheral, effect = rng.random() < 0.55, rng.random() < 0.3, rng.random() < 0.12
    eliminations = ["k * Central"] * 6 + [
        "vmax * Central / (km + Central)",
        "vmax * Central / (km + Central)",
        "(k + vmax / (km + Central)) * Central",
        "k * Central + k * max(0, Central - km)",
    ]
    if structure.superposition:
        eliminations = eliminations[4:]
    if not (oral or peripheral or structure.infusion or structure.transit):
        # Central only decreases between doses, so this switch on its own value cannot slide.
        eliminations += ["k * Central * (1 + (Central > km))"] * 2
    central = f"-({rng.choice(eliminations)})" + " - kinput * input * Central" * modulated
    derivatives = {"Depot": "-ka * Depot"} if oral else {}
    derivatives["Central"] = central + " + ka * Depot" * oral + " - k12 * Central + k21 * Peripheral" * peripheral
    if peripheral:
        derivatives["Peripheral"] = "k12 * Central - k21 * Peripheral"
    if effect:
        derivatives["Effect"] = "ke0 * (Central - Effect)"

    def draw_parameters(sampler):
        km = sampler.amount * sampler.draw(0.02, 0.9)
        values = {
            "V": sampler.draw(1, 100),
            "km": km,
            "k": sampler.draw_rate(0.005, 2),
            "kinput": sampler.draw(0.05, 3),
        }
        values |= {"lag": sampler.draw(0.1, 30), "ntransit": sampler.draw(1, 40), "mtt": sampler.draw(0.1, 5)}
        values |= {name: sampler.draw_rate(0.1, 4) for name in ("ka", "k21", "ke0") if name in structure.identifiers}
        if peripheral:
            values["k12"] = min(values["k21"] * sampler.draw(0.1, 2), 1e3)
        values["vmax"] = values["k"] * km
        if structure.steady_state and "vmax" in central:
            # Above the largest total input rate, which is 2 * amount / 8.
            values["vmax"] = sampler.amount * sampler.draw(0.4, 1.5)
            sampler.rates.append(values["vmax"] / km)
        return values

    state = "Effect" if effect else "Central"
    return Part(draw_parameters, derivatives, variables={"C": f"{state} / V"}, amounts=tuple(derivatives)), state


def build_response(rng, name, state, divisor, *, switched, near_extremum, regrowing=False):
    """Defines the variable `name` as a function of a state, or of `C` if there is a `divisor`."""
    template, multiples = rng.choice(SWITCHED_RESPONSES[:2] * 2 + SWITCHED_RESPONSES if switched else SMOOTH_RESPONSES)
    if regrowing and multiples == (0.9, 1):
        # A reference solver could step over this band, because a logarithm changes linearly and permits long steps.
        template, multiples = SWITCHED_RESPONSES[0]
    expression = template.format(x="C" if divisor else state, c=f"{name}_level", h=f"{name}_hill")
    return Part(
        lambda sampler: {f"{name}_hill": sampler.draw(4, 40)},
        variables={name: expression},
        threshold=Threshold(f"{name}_level", state, divisor, multiples, near_extremum),
    )


def build_accumulator(rng, state, drive):
    return Part(lambda sampler: {}, {state: drive}, accumulators=(state,))


def build_turnover(rng, state, drive):
    baseline, kout, imax, smax = (f"{state.lower()}_{name}" for name in ("baseline", "kout", "imax", "smax"))
    effect = rng.choice([f"(1 - {imax} * {drive})", f"(1 + {smax} * {drive})"])
    balance = rng.choice([f"{baseline} * {effect} - {state}", f"{baseline} - {effect} * {state}"])

    def draw_parameters(sampler):
        values = {baseline: sampler.draw(0.1, 1000), kout: sampler.draw_rate(0.005, 2)}
        return values | {imax: sampler.draw(0.3, 0.9), smax: sampler.draw(0.5, 20)}

    return Part(draw_parameters, {state: f"{kout} * ({balance})"}, {state: baseline})


def build_tolerance(rng, state, drive):
    moderator = {
        state: f"kout * (baseline * (1 + smax * {drive}) - {state} * Moderator / baseline)",
        "Moderator": f"ktolerance * ({state} - Moderator)",
    }
    pool = {
        state: f"ktolerance * (1 + smax * {drive}) * Pool - kout * {state}",
        "Pool": f"kout * baseline - ktolerance * (1 + smax * {drive}) * Pool",
    }
    derivatives, initial = rng.choice(
        [(moderator, {"Moderator": "baseline"}), (pool, {"Pool": "kout * baseline / ktolerance"})]
    )

    def draw_parameters(sampler):
        values = {"kout": sampler.draw_rate(highest=100), "ktolerance": sampler.draw_rate(0.005, 0.5, highest=100)}
        return values | {"baseline": sampler.draw(1, 100), "smax": sampler.draw(0.5, 10)}

    return Part(draw_parameters, derivatives, {state: "baseline", **initial})


def build_friberg(rng, state, drive):
    chain = ["Proliferating", *(f"Maturing{index + 1}" for index in range(rng.randint(1, 3))), state]
    derivatives = {chain[0]: f"ktr * {chain[0]} * ((1 - emax * {drive}) * (baseline / {state})^feedback - 1)"}
    derivatives |= {name: f"ktr * ({chain[index]} - {name})" for index, name in enumerate(chain[1:])}

    def draw_parameters(sampler):
        ktr = sampler.draw(0.5, 2) if sampler.structure.steady_state else sampler.draw(0.01, 0.2)
        sampler.rates += [ktr, ktr / 10]
        values = {"ktr": ktr, "baseline": sampler.draw(1, 10)}
        return values | {"emax": sampler.draw(0.1, 0.35), "feedback": sampler.draw(0.15, 0.25)}

    return Part(draw_parameters, derivatives, dict.fromkeys(chain, "baseline"))


def build_logistic_growth(rng, state, drive):
    """0 is an unstable fixed point, and the initial value may be close to it."""

    def draw_parameters(sampler):
        growth, capacity = sampler.draw_rate(0.1, 1, highest=10), sampler.draw(10, 1e4)
        values = {"growth": growth, "kill": growth * sampler.draw(0.1, 0.6)}
        return values | {"capacity": capacity, "inoculum": capacity * sampler.draw(1e-4, 1)}

    derivative = f"growth * {state} * (1 - {state} / capacity) - kill * {drive} * {state}"
    return Part(draw_parameters, {state: derivative}, {state: "inoculum"}, regrowing=(state,))


def build_regrowth(rng, state, drive):
    bacteria = {state: f"growth * {state} * (1 - {state} / capacity) - kill * {drive} * {state}"}
    crowding = f"(1 - ({state} + Resistant) / capacity)"
    subpopulations = {
        state: f"(growth * ({crowding} - mutation) - kill * {drive}) * {state}",
        "Resistant": f"fitness * (growth * {crowding} - kill * {drive}) * Resistant + growth * mutation * {state}",
    }
    infection = "2 * growth * Target * Virus / (capacity * burst)"
    virus = {
        state: f"{infection} - (growth + kill * {drive}) * {state}",
        "Virus": f"clearance * (growth + kill) * (burst * {state} - Virus)",
        "Target": f"renewal * growth * (capacity - Target) - {infection}",
    }
    derivatives, initial = rng.choice(
        [
            (bacteria, {}),
            (subpopulations, {"Resistant": "inoculum * mutation"}),
            (virus, {"Virus": "burst * inoculum", "Target": "capacity"}),
        ]
    )

    def draw_parameters(sampler):
        capacity = sampler.draw(1e3, 1e10)
        values = {"capacity": capacity, "inoculum": capacity * sampler.draw(1e-4, 0.1)}
        values |= {"mutation": sampler.draw(1e-8, 1e-3), "fitness": sampler.draw(0.6, 0.95)}
        values |= {"burst": sampler.draw(1, 1000), "clearance": sampler.draw(3, 8), "renewal": sampler.draw(0.1, 0.5)}
        return values | {"nadir": 10 ** -sampler.draw(13, 145)}

    regrowing = tuple(name for name in derivatives if name != "Target")
    initial = {state: "inoculum", **initial}
    return Part(draw_parameters, derivatives, initial, regrowing=regrowing, calibrated_growth=True)


def merge_parts(parts, attribute):
    return {name: expression for part in parts for name, expression in getattr(part, attribute).items()}


class Structure:
    """A model without parameter values, and the dosing features that all its problems share."""

    def __init__(self, rng):
        self.regrowth = rng.random() < 0.22
        self.steady_state = not self.regrowth and rng.random() < 0.33
        self.superposition = self.steady_state and rng.random() < 0.4
        self.reset = not self.regrowth and rng.random() < 0.15
        self.transit = rng.random() < 0.15
        self.infusion = not self.transit and rng.random() < 0.3
        self.lag = rng.random() < 0.2
        self.bounded_parameters = rng.random() < 0.7

        time_input = rng.choice(TIME_INPUTS) if rng.random() < (0.25 if self.regrowth else 0.6) else None
        if time_input and self.steady_state and rng.random() < 0.8:
            time_input = rng.choice([candidate for candidate in TIME_INPUTS if candidate.repeats])
        input_target = time_input and ("elimination" if self.regrowth else rng.choice(["elimination", "drive", "own"]))
        self.periodic = bool(time_input) and time_input.repeats in ("period", "day")
        self.parts = [build_time_input(time_input)] if time_input else []

        pharmacokinetics, state = build_pharmacokinetics(rng, self, input_target == "elimination")
        switched = rng.random() < 0.55
        near_extremum = not self.regrowth and rng.random() < 0.6
        response = build_response(rng, "drive", state, "V", switched=switched, near_extremum=near_extremum)
        builders = [build_turnover] * 3 + [build_tolerance, build_friberg, build_logistic_growth]
        builders += [build_accumulator] * (3 if switched else 1) + [build_logistic_growth] * self.steady_state
        builder = build_regrowth if self.regrowth else rng.choice(builders)
        drive = rng.choice(["(drive + input) / 2", "max(drive, input)"]) if input_target == "drive" else "drive"
        self.parts += [pharmacokinetics, response, builder(rng, "Response", drive)]

        if builder is not build_accumulator and rng.random() < 0.35:
            near_extremum = not self.regrowth and rng.random() < 0.6
            options = {"switched": True, "near_extremum": near_extremum, "regrowing": bool(self.parts[-1].regrowing)}
            self.parts.append(build_response(rng, "gate", "Response", None, **options))
            self.parts.append(rng.choice([build_accumulator, build_turnover])(rng, "Secondary", "gate"))
        if input_target == "own":
            self.parts.append(rng.choice([build_accumulator, build_turnover, build_turnover])(rng, "Hormone", "input"))

        self.states = list(merge_parts(self.parts, "derivatives"))
        self.constant_infusion_allowed = self.infusion and not self.lag and "tad" not in self.text

    @cached_property
    def text(self):
        """Every block but @param."""
        dosed = self.states[0]
        controls = [f"lags = ({dosed} = lag,)"] * self.lag + [f"transit = ({dosed} = (ntransit, mtt),)"] * self.transit
        blocks = {
            "vars": [f"{name} := {value}" for name, value in merge_parts(self.parts, "variables").items()],
            "dosecontrol": controls,
            "init": [f"{name} = {value}" for name, value in merge_parts(self.parts, "initial").items()],
            "dynamics": [f"{name}' = {value}" for name, value in merge_parts(self.parts, "derivatives").items()],
            "derived": [f"y_{name} = {name}" for name in self.states],
        }
        return "".join(format_block(name, lines) for name, lines in blocks.items() if lines)

    @cached_property
    def identifiers(self):
        return set(re.findall(r"\w+", self.text))

    def select_parameters(self, values):
        """The entries of `values` that the model text uses."""
        return {name: value for name, value in values.items() if name in self.identifiers}

    def format_model(self, values):
        bound = "lower = 0, " * self.bounded_parameters
        lines = [f"{name} ∈ RealDomain({bound}init = {x!r})" for name, x in self.select_parameters(values).items()]
        return format_block("param", lines) + self.text


def format_block(name, lines):
    return f"@{name} begin\n" + "".join(f"    {line}\n" for line in lines) + "end\n"


def generate_structures(seed, count):
    """`count` structures with distinct texts. A larger `count` extends the same sequence."""
    rng, structures = random.Random(seed), {}
    while len(structures) < count:
        structure = Structure(rng)
        structures.setdefault(structure.text, structure)
    return list(structures.values())


def list_time_breakpoints(time_input, values, start, end, dose_times):
    origins = dose_times if time_input.repeats == "dose" else [0]
    if time_input.repeats in ("period", "day"):
        period = values["period"]
        origins = [k * period for k in range(math.floor(start / period) - 2, math.ceil(end / period) + 2)]
    return [origin + values["center"] + offset * values["width"] for origin in origins for offset in time_input.offsets]
