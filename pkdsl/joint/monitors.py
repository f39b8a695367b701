"""How well a machine suits some patients, and what the course of that says about its training."""

from collections.abc import Iterator, Sequence

import numpy as np

from pkdsl.data.population import Columns, Floats
from pkdsl.joint.inference import Inference
from pkdsl.joint.machine import Machine
from pkdsl.joint.units import Units

type Stages = Sequence[tuple[float, Machine]]
_MOST_WATCHED = 512  # patients of each set
_FEWEST_UPDATES = 100
_NOTABLE = 0.01  # in the log pseudo-likelihood per answer
_STILL_RISING = 0.25  # of the whole gain, in the second half of the training


def scores(inference: Inference, codes: Floats, rough: bool = False) -> dict[str, float]:
    """A `rough` one takes few draws of the missing cells."""
    if rough:
        return summarised(inference, codes, inference.left_out(codes, 2).of(codes), inference.free_energy(codes, 1, 8))
    return summarised(inference, codes, inference.left_out(codes).of(codes), inference.free_energy(codes))


def summarised(inference: Inference, codes: Floats, logs: Floats, energies: Floats) -> dict[str, float]:
    """Means over answers, and for the free energy over patients. `logs` has each answer's log probability."""
    gaussian = inference.units.gaussian_cells
    known, (entropy, squares) = ~np.isnan(codes), inference.reconstruction_errors(codes)
    with np.errstate(invalid="ignore"):
        means = {
            "cross_entropy": entropy.sum(dtype=float) / known[:, ~gaussian].sum(),
            "squared_error": squares.sum(dtype=float) / known[:, gaussian].sum(),
            "reconstruction_error": (entropy + squares).sum(dtype=float) / known.sum(),
            "pseudo_likelihood": np.nansum(logs) / known.sum(),
            "free_energy": energies.mean(),
        }
    return {name: float(mean) for name, mean in means.items()}


def history_of(units: Units, stages: Stages, training: Floats, validation: Floats | None, seed: int) -> Columns:
    """Each stage has the same random numbers, so that the curves are smooth."""
    columns = {"EPOCH": np.array([epoch for epoch, _ in stages])}
    for prefix, codes in (("", training), ("VALIDATION_", validation)):
        if codes is not None:
            watched = np.random.default_rng([seed, 21]).permutation(codes)[:_MOST_WATCHED]
            found = [scores(Inference(units, m, np.random.default_rng([seed, 22])), watched, True) for _, m in stages]
            columns |= {prefix + name.upper(): np.array([own[name] for own in found]) for name in found[0]}
    if validation is not None:
        columns["FREE_ENERGY_GAP"] = columns["VALIDATION_FREE_ENERGY"] - columns["FREE_ENERGY"]
    return columns


def unfinished(stages: Stages, history: Columns, updates: float) -> str | None:
    """Why the training cannot count as converged."""
    first, last = stages[0][1].weights, stages[-1][1].weights
    if updates < _FEWEST_UPDATES:
        return f"{updates:.0f} steps are too few to train a machine; raise epochs"
    if np.linalg.norm(last - first) < np.linalg.norm(first) / 2:
        return "the weights have hardly left their random start; raise epochs or learning_rate"
    # Once held-out patients gain nothing, more training would only learn the others by heart.
    curves = [own for name, own in history.items() if name.endswith("PSEUDO_LIKELIHOOD")]
    if all(own[-1] - own[len(own) // 2] > max(_STILL_RISING * (own[-1] - own[0]), _NOTABLE) for own in curves):
        return "the pseudo-likelihood was still rising when the training ended; raise epochs or learning_rate"
    return None


def doubts(history: Columns) -> Iterator[str]:
    own, held_out = history["PSEUDO_LIKELIHOOD"], history.get("VALIDATION_PSEUDO_LIKELIHOOD")
    if own[-1] < own[0] - _NOTABLE:
        yield "the training made the machine worse; lower learning_rate, or the weights of the extra terms"
    elif held_out is not None and held_out[-1] < held_out[0]:
        yield "the machine suits held-out patients no better than one whose variables are all independent"
    elif held_out is not None and held_out[-1] < held_out.max() - 2 * _NOTABLE:
        best = history["EPOCH"][held_out.argmax()]
        yield f"the machine overfits: it suited held-out patients best at epoch {best:.0f}; raise weight_decay"
