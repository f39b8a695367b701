"""What the bootstrap, profiling and importance resampling have in common."""

from typing import Any, NamedTuple

import numpy as np

from pkdsl.data.population import Columns, Floats, Ints
from pkdsl.errors import OptionError
from pkdsl.estimate.setup import Setup
from pkdsl.estimate.starts import without_spread


def reported(setup: Setup) -> tuple[list[str], Ints]:
    """The estimated elements and their positions, without weights, which mean nothing one by one."""
    problem = setup.problem()
    domains = (without_spread(problem) if setup.options.method == "pooled" else problem).domains
    if not len(positions := domains.free[~domains.is_weight[domains.free]]):
        raise OptionError("this fit estimated no parameter that could have an interval")
    return [domains.names[position] for position in positions], positions


def _spread(draws: Floats, level: float) -> Floats:
    if len(draws) < 2:
        return np.full(4, np.nan)
    # Weibull's plotting positions are those that hold a further draw with the stated probability.
    return np.r_[np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2], method="weibull"), draws.std(ddof=1)]


class Found(NamedTuple):
    parameters: list[dict[str, Any]]  # name, estimate, median, se, lower, upper
    counts: dict[str, Any]
    table: Columns
    warnings: list[str]

    @classmethod
    def of_draws(
        cls,
        names: list[str],
        estimates: Floats,
        draws: Floats,
        level: float,
        counts: dict[str, Any],
        table: Columns,
        warnings: list[str],
    ) -> Found:
        lower, median, upper, errors = np.array([_spread(own[~np.isnan(own)], level) for own in draws.T]).T
        rows = zip(names, estimates, median, errors, lower, upper, strict=True)
        keys = ("name", "estimate", "median", "se", "lower", "upper")
        return cls([dict(zip(keys, row, strict=True)) for row in rows], counts, table, warnings)
