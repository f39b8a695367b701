"""Whether flat priors leave the posterior improper.

Chains can agree on a peak and never find the endless plateau beyond it, so R-hat does not settle this. The density
is read far out along each coordinate without a prior, and along each pair of them.
"""

import itertools

import numpy as np

from pkdsl.data.population import Floats
from pkdsl.estimate.posterior.density import Density
from pkdsl.stats.priors import without_prior

_DISTANCES = (4.0, 8.0, 16.0, 24.0)  # on a logarithmic scale
_MOST_PAIRED = 12


def improper_along(density: Density, free: Floats) -> list[str]:
    """The elements along which the density, starting from `free`, does not fall fast enough to have an integral."""
    domains, problem = density.domains, density.problem
    flat = {element for parameter in without_prior(domains.parameters) for element in parameter.elements}
    names, outward = [domains.names[element] for element in domains.free], domains.outward(np.ones(len(free)))
    open_ended = [k for k, name in enumerate(names) if name in flat and outward[k] <= 0]
    reach, data = domains.reach(free, problem.start), density.likelihood.impatient(density.data)

    # Far from the mode its approximation of the effects is no guide, so they are held at 0. That would hide the
    # cost of a growing variance, so along those the approximation stays.
    at_zero = data | {
        "units": {name: values * (name in density.likelihood.units) for name, values in data["units"].items()}
    }
    spreads = np.abs(problem.at(free).covariance_slopes).sum((0, 1))

    def rises(signs: dict[int, int]) -> bool:
        values, own = [], data if spreads[list(signs)].any() else at_zero
        for distance in _DISTANCES:
            moved, stretch = free.copy(), 0.0
            for k, sign in signs.items():
                moved[k] += sign * (distance if outward[k] else reach[k] * np.exp(distance))
                stretch = stretch if outward[k] else distance
            value = density.gradient(np.zeros(density.size), density.unwhitened(moved, reach), own)[0]
            if not np.isfinite(value):
                break
            values.append(value + stretch)
        return len(values) > 1 and values[-1] > values[-2] - 1.0 > -1e12

    found = [k for k in open_ended if rises({k: 1}) or rises({k: -1})]
    pairs = itertools.combinations([k for k in open_ended if k not in found][:_MOST_PAIRED], 2)
    for i, j in pairs:
        found += [i, j] * any(rises({i: a, j: b}) for a, b in itertools.product((1, -1), repeat=2))
    return [names[k] for k in sorted(set(found))]
