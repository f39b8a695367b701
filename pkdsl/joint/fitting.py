"""A whole fit: a trial on part of the patients, which is monitored and settles the weight decay, then all of them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.data.population import Columns, Floats
from pkdsl.errors import OptionError
from pkdsl.joint import monitors
from pkdsl.joint.inference import Inference
from pkdsl.joint.machine import Machine
from pkdsl.joint.options import TrainingOptions
from pkdsl.joint.training import stages, train
from pkdsl.joint.units import Units

_HOLDOUT, _FEWEST_HELD_OUT = 0.2, 5
_CHECKPOINTS = 24
_DECAY_FACTOR, _MOST_DECAY_STEPS = 3.0, 4
# Decay pulls every effect towards none, so more of it has to earn its place. Per answer.
_WORTHWHILE = 0.001


class Training(NamedTuple):
    machine: Machine
    options: TrainingOptions  # with every choice made
    history: Columns
    validation: dict[str, float] | None  # the scores of the trial's machine
    unfinished: str | None


def _held_out(codes: Floats, options: TrainingOptions) -> tuple[Floats, Floats | None]:
    count = round(len(codes) * (_HOLDOUT if options.holdout is None else options.holdout))
    if options.holdout and not 0 < count < len(codes) - 1:
        raise OptionError(f"a holdout of {options.holdout:g} is {count} of the {len(codes)} patients")
    if not options.holdout and count < _FEWEST_HELD_OUT:
        return codes, None
    shuffled = np.random.default_rng([options.seed, 23]).permutation(codes)
    return shuffled[count:], shuffled[:count]


def _best_decay(start: float, score: Callable[[float], float]) -> float:
    """Climbs by constant factors, upwards if that helps and otherwise downwards."""
    best, highest = start, score(start)
    for factor in (_DECAY_FACTOR, 1 / _DECAY_FACTOR):
        for _ in range(_MOST_DECAY_STEPS):
            if (found := score(best * factor)) < highest + _WORTHWHILE:
                break
            best, highest = best * factor, found
        if best != start:
            break
    return best


def fit_machine(
    units: Units,
    hidden: int,
    codes: Floats,
    asked: TrainingOptions,
    validation: Floats | None,
    progress: Callable[[str], None],
    threads: int | None = None,
) -> Training:
    if validation is not None and asked.holdout is not None:
        raise OptionError("give validation data or a holdout, not both")
    options = asked.for_size(len(codes), hidden)
    part, held_out = _held_out(codes, options) if validation is None else (codes, validation)
    trials: dict[float, monitors.Stages] = {}

    def trial(decay: float) -> monitors.Stages:
        if decay not in trials:
            found = []
            for stage in stages(units, hidden, part, replace(options, weight_decay=decay), _CHECKPOINTS):
                progress(f"{len(part)} patients, weight decay {decay:.2g}: epoch {stage[0]:.0f} of {options.epochs}")
                found.append(stage)
            trials[decay] = found
        return trials[decay]

    def inference(decay: float) -> Inference:
        return Inference(units, trial(decay)[-1][1], np.random.default_rng([options.seed, 24]))

    decay = options.weight_decay or 0.0
    if asked.weight_decay is None and held_out is not None:
        decay = _best_decay(decay, lambda own: float(np.nanmean(inference(own).left_out(held_out, 8).of(held_out))))
    options = replace(options, weight_decay=decay)
    with ThreadPoolExecutor(1) as pool:
        whole = None if part is codes else pool.submit(train, units, hidden, codes, options)
        if threads == 1 and whole:
            whole.result()
        monitored = trial(decay)
        progress("monitors")
        history, scored = monitors.history_of(units, monitored, part, held_out, options.seed), None
        if held_out is not None:
            scored = {"n_subjects": len(held_out)} | monitors.scores(inference(decay).tuned_to(held_out), held_out)
    updates = monitored[-1][0] * len(part) / (options.batch_size or 1)
    machine = whole.result() if whole else monitored[-1][1]
    return Training(machine, options, history, scored, monitors.unfinished(monitored, history, updates))
