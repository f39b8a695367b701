"""Trains a machine on coded patients, a stretch of compiled updates at a time."""

import math
from collections.abc import Iterator

import numpy as np

from pkdsl.data.population import Flags, Floats
from pkdsl.errors import SolveError
from pkdsl.joint.compiled import PAGE, run
from pkdsl.joint.learning import Constants, Plan, State, Stretch, Weights, learn, uncentred
from pkdsl.joint.machine import Machine
from pkdsl.joint.noise import new_key
from pkdsl.joint.options import TrainingOptions
from pkdsl.joint.units import Units

_STRETCH, _FIRST_WEIGHTS = 1024, 0.02
_LARGEST_WEIGHT = 1e3


def independent(units: Units, visible: Floats, known: Flags) -> tuple[Floats, Floats]:
    """Each unit's mean, and the bias that gives it alone. Half an answer is added to each level."""
    widths = np.repeat(np.maximum(units.widths, 2), units.widths)
    mean = ((visible * known).sum(0) + 0.5 * ~units.gaussian) / (known.sum(0) + widths / 2)
    share, binary = np.where(units.gaussian, 0.5, mean), np.repeat(units.widths == 1, units.widths)
    return mean, np.where(units.gaussian, mean, np.log(share) - binary * np.log1p(-share))


def _batches(size: int, batch: int, counts: list[int], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """A batch runs on from one epoch's order into the next, so that all have one size."""
    order = np.zeros(0, np.int64)
    for count in counts:
        epochs = max(math.ceil((count * batch - len(order)) / size), 0)
        order = np.r_[order, rng.permuted(np.tile(np.arange(size), (epochs, 1)), axis=1).ravel()]
        taken, order = np.split(order, [count * batch])
        yield np.pad(taken.reshape(count, batch), ((0, _STRETCH - count), (0, 0))).astype(np.int32)


def stages(
    units: Units, hidden: int, codes: Floats, options: TrainingOptions, count: int = 1
) -> Iterator[tuple[float, Machine]]:
    """The epoch and the machine, at the start and then `count` times evenly through the training."""
    options = options.for_size(len(codes), hidden)
    assert options.batch_size and options.epochs and options.learning_rate and options.weight_decay is not None
    rng, batch = np.random.default_rng([options.seed, 20]), options.batch_size
    visible, known = units.expand(codes)
    centre, bias = (x.astype(np.float32) for x in independent(units, visible, known))
    start = Machine(rng.normal(0, _FIRST_WEIGHTS, (units.size, hidden)), bias, np.zeros(hidden), np.zeros(units.size))
    start = Machine(*(x.astype(np.float32) for x in start))
    still = Machine(*map(np.zeros_like, start))
    # Rows that no batch uses let folds and similar tables share an executable.
    rows = np.arange(max(2 * PAGE, 1 << (len(codes) - 1).bit_length())) % len(codes)
    chains = (rng.random((batch, hidden)) < 0.5).astype(np.float32)
    state = State(start, still, still, chains, np.where(known, visible, centre)[rows])
    decays = options.weight_decay, min(options.weight_decay, 1 / len(codes))
    weights = Weights(
        *np.array([*decays, options.reconstruction, options.free_energy, options.adversarial], np.float32)
    )
    persistent, adam, incomplete = options.method == "pcd", options.optimiser == "adam", not known.all()
    terms = bool(options.reconstruction), bool(options.adversarial)
    plan = Plan(units, options.gibbs_steps, persistent, adam, incomplete, *terms)
    constants = Constants(known[rows], centre, bias, weights, np.float32(options.momentum))

    total = math.ceil(options.epochs * len(codes) / batch)
    marks = np.linspace(0, total, count + 1).round().astype(int)
    ends = np.union1d(marks, np.arange(0, total, _STRETCH)).tolist()
    yield 0.0, uncentred(start, centre)
    for done, end, batches in zip(
        ends, ends[1:], _batches(len(codes), batch, np.diff(ends).tolist(), rng), strict=False
    ):
        left = 1 - (done + np.arange(_STRETCH)) / total
        rates = options.learning_rate * (np.minimum(2 * left, 1) if options.annealing else np.ones(_STRETCH))
        stretch = Stretch(batches, rates.astype(np.float32), np.int32(done), np.int32(end - done))
        state = run(learn, plan, state, constants, stretch, new_key(rng))
        if not all((np.abs(part) < _LARGEST_WEIGHT).all() for part in state.centred):
            raise SolveError(f"the training diverged by epoch {end / total * options.epochs:.0f}; lower learning_rate")
        if end in marks:
            yield end / total * options.epochs, uncentred(state.centred, centre)


def train(units: Units, hidden: int, codes: Floats, options: TrainingOptions) -> Machine:
    return list(stages(units, hidden, codes, options))[-1][1]
