"""A posterior in ArviZ's layout: a tree of labelled arrays, stored as netCDF."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray

from pkdsl.analysis.loo import Loo
from pkdsl.data.cells import label
from pkdsl.data.population import Floats
from pkdsl.engine.runner import Runner
from pkdsl.errors import OptionError
from pkdsl.estimate.posterior.draws import Posterior
from pkdsl.files import write_whole
from pkdsl.language.model import Parameter
from pkdsl.stats.domains import Domains
from pkdsl.stats.matrices import matrix_from
from pkdsl.version import __version__

_DRAWN, _EFFECTS = ("chain", "draw"), "random_effects"


def _variable(parameter: Parameter) -> str:
    return parameter.name + "_" * (parameter.name in (*_DRAWN, _EFFECTS, "ID", "random_effect"))


def _array(parameter: Parameter, elements: Floats) -> xarray.DataArray:
    """Indices count from 1, as in the model. A diagonal matrix is its variances."""
    if parameter.kind == "psd":
        elements = elements[..., matrix_from(parameter.size, np.arange(elements.shape[-1]))]
    values = elements[..., 0] if parameter.kind == "real" else elements
    indices = {f"{parameter.name}_dim_{k}": 1 + np.arange(size) for k, size in enumerate(values.shape[2:])}
    return xarray.DataArray(values, indices, (*_DRAWN, *indices))


def as_tree(runner: Runner, domains: Domains, posterior: Posterior, loo: Loo) -> xarray.DataTree:
    population, program = runner.population, runner.program
    drawn = dict(zip(_DRAWN, map(np.arange, posterior.natural.shape), strict=False))
    free = [p for p in domains.parameters if not p.fixed]
    variables = {_variable(p): _array(p, posterior.natural[..., domains.slices[p.name]]) for p in free}
    if program.effects:
        labels = {"ID": [label(own) for own in population.ids.tolist()], "random_effect": list(program.effects)}
        variables[_EFFECTS] = xarray.DataArray(posterior.effects, labels, (*_DRAWN, *labels))
    row = {"observation": np.arange(len(loo.elpd))}
    groups = {
        "posterior": xarray.Dataset(
            variables, drawn, {"inference_library": "pkdsl", "inference_library_version": __version__}
        ),
        "log_likelihood": xarray.Dataset(
            {"DV": ((*_DRAWN, *row), loo.log_densities)}, drawn | {"draw": drawn["draw"][:: loo.thinning]} | row
        ),
        "observed_data": xarray.Dataset({"DV": (*row, population.observations.value)}, row),
    }
    if posterior.statistics:
        groups["sample_stats"] = xarray.Dataset({k: (_DRAWN, x) for k, x in posterior.statistics.items()}, drawn)
    return xarray.DataTree.from_dict(groups)


def parameter_draws_in(tree: xarray.DataTree, domains: Domains, natural: Floats) -> Floats:
    """[chain, draw, element]. What was fixed is as in `natural`."""
    stored = tree["posterior"]
    draws = np.tile(natural, (*(stored.sizes[name] for name in _DRAWN), 1))
    for parameter in (p for p in domains.parameters if _variable(p) in stored):
        values = np.asarray(stored[_variable(parameter)])
        values = values[..., *np.tril_indices(parameter.size)] if parameter.kind == "psd" else values
        if values.size != draws[..., domains.slices[parameter.name]].size:
            raise OptionError(f"the posterior's {parameter.name} has another size than this model's")
        draws[..., domains.slices[parameter.name]] = values.reshape(*draws.shape[:2], -1)
    return draws


def read_tree(path: Path) -> Any:
    try:
        with xarray.open_datatree(path, engine="h5netcdf") as tree:
            return tree.load()
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise OptionError(f"cannot read {path}: {error}") from None


def write_tree(tree: xarray.DataTree, path: Path) -> None:
    write_whole(path, bytes(tree.to_netcdf(engine="h5netcdf")))
