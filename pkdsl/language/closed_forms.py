"""The named compartment models, as flows between states."""

from typing import NamedTuple


class Flow(NamedTuple):
    """`rate / volume` of the amount in `source` moves to `sink`, or leaves if that is empty."""

    source: str
    sink: str
    rate: str
    volume: str = ""


def _exchange(centre: str, outer: str, flow: str, volume: str, outer_volume: str) -> list[Flow]:
    return [Flow(centre, outer, flow, volume), Flow(outer, centre, flow, outer_volume)]


_DEPOT = [Flow("Depot", "Central", "Ka")]
_ONE = [Flow("Central", "", "CL", "Vc")]
_TWO = _ONE + _exchange("Central", "Peripheral", "Q", "Vc", "Vp")
_THREE = [
    *_ONE,
    *_exchange("Central", "Peripheral1", "Q1", "Vc", "Vp1"),
    *_exchange("Central", "Peripheral2", "Q2", "Vc", "Vp2"),
]
_METABOLITE = [
    *_ONE,
    *_exchange("Central", "CPeripheral", "Q", "Vc", "Vp"),
    Flow("Central", "Metabolite", "CLfm", "Vc"),
    Flow("Metabolite", "", "CLm", "Vm"),
]

# States are numbered in the order in which they first appear as a source.
CLOSED_FORMS = {
    "Central1": _ONE,
    "Depots1Central1": _DEPOT + _ONE,
    "Depots2Central1": [Flow("Depot1", "Central", "Ka1"), Flow("Depot2", "Central", "Ka2"), *_ONE],
    "Central1Periph1": _TWO,
    "Depots1Central1Periph1": _DEPOT + _TWO,
    "Central1Periph2": _THREE,
    "Depots1Central1Periph2": _DEPOT + _THREE,
    "Central1Periph1Meta1": _METABOLITE,
    "Central1Periph1Meta1Periph1": _METABOLITE + _exchange("Metabolite", "MPeripheral", "Qm", "Vm", "Vmp"),
}
