"""A fitted network, to call and to inspect."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pkdsl.analysis.networks import unit_table, visits
from pkdsl.analysis.study import Study
from pkdsl.api.annotations import DataFrame
from pkdsl.data import Columns, to_frame
from pkdsl.errors import OptionError
from pkdsl.language.model import CheckedModel, Parameter, weight_arrays
from pkdsl.language.usage import network_calls
from pkdsl.stats.domains import unknown_name
from pkdsl.stats.jets import arrays
from pkdsl.stats.networks import Weights, network


def network_named(model: CheckedModel, name: str | None) -> Parameter:
    """Without a name, the only one."""
    networks = {p.name: p for p in model.parameters if p.name in network_calls(model)}
    if not networks and any(p.recurrent for p in model.parameters):
        raise OptionError("a recurrent network has no curve apart from a subject's records; use predict")
    if name is None and len(networks) != 1:
        raise OptionError(f"say which network: {', '.join(networks)}" if networks else "the model has no network")
    if name is not None and name not in networks:
        raise unknown_name("network", name, networks)
    return networks[name or next(iter(networks))]


class Network:
    """Call it with one number or array per input. Several outputs lie along a last axis. JAX can trace it."""

    def __init__(self, parameter: Parameter, weights: list[float], study: Callable[[], Study]) -> None:
        self.name, self._weights, self._study = parameter.name, Weights(parameter.layers, np.array(weights)), study
        self.weights = {key: array.of(np.array(weights)) for key, array in weight_arrays(parameter.layers).items()}

    def __repr__(self) -> str:
        layers = self._weights.layers
        return f"{self.name}: {' → '.join([str(layers[0].inputs), *(f'{x.units} {x.activation}' for x in layers)])}"

    def __call__(self, *inputs: Any, offsets: Mapping[int, Any] | None = None) -> Any:
        """`offsets` adds to the weights at those positions, from 0, as `vary` does."""
        layers, xp = self._weights.layers, arrays(*inputs)
        if len(inputs) != layers[0].inputs:
            raise OptionError(f"{self.name} takes one argument for each of its {layers[0].inputs} inputs")
        if wrong := [key for key in offsets or {} if key not in range(len(self._weights.values))]:
            raise OptionError(f"offsets takes positions from 0 to {len(self._weights.values) - 1}, not {wrong[0]!r}")
        args = [*(xp.asarray(x, float) for x in inputs), *(part for pair in (offsets or {}).items() for part in pair)]
        outputs = [network(self._weights, output, *args) for output in range(layers[-1].units)]
        return outputs[0][()] if len(outputs) == 1 else xp.stack(outputs, -1)

    @property
    def inputs(self) -> DataFrame:
        """A row per call and observation, with the inputs X1, X2, ... at the subject's own effects."""
        study, count = self._study(), self._weights.layers[0].inputs
        calls = visits(study, self.name)
        labels = {"ID": study.population.ids[study.subject], "TIME": study.time}
        columns: Columns = {"CALL": np.repeat(np.arange(len(calls)) + 1, len(study.time))}
        columns |= {name: np.tile(values, len(calls)) for name, values in labels.items()}
        return to_frame(columns | {f"X{k + 1}": np.concatenate([call[:, k] for call in calls]) for k in range(count)})

    @property
    def units(self) -> DataFrame:
        """A row per nonlinear unit, whose STATE is "active", "dead" or "saturated" over those inputs."""
        x = self.inputs.filter(regex=r"^X\d").dropna().to_numpy()
        return to_frame(unit_table(self._weights.layers, self._weights.values, x))
