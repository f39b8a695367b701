"""Monolix's PK library, whose file names spell out the model: `oral1_2cpt_TlagkaClV1QV2.txt`."""

import re

from pkdsl.language.diagnostics import Span
from pkdsl.mlxtran.fields import refusal

PREFIX = "lib:"
_FILE = re.compile(r"(bolus|infusion|oral0|oral1)_([123])cpt_(\w+?)(?:\.txt)?")
_PARAMETER = re.compile(r"Tlag|Tk0|ka|Mtt|Ktr|Cl|Vm|Km|V[123]?|Q[23]?|k(?:12|21|13|31)?")
_ROUTES = {"bolus": [""], "infusion": [""], "oral0": ["Tk0"], "oral1": ["ka", "ka Ktr Mtt"]}
_ELIMINATIONS = ["k", "Cl", "Vm Km"]
# By the number of compartments: each set of parameters, and the pkmodel arguments that it stands for.
_DISTRIBUTIONS = {
    "1": {"V": "V"},
    "2": {"V k12 k21": "V, k12, k21", "V1 Q V2": "V = V1, k12 = Q/V1, k21 = Q/V2"},
    "3": {
        "V k12 k21 k13 k31": "V, k12, k21, k13, k31",
        "V1 Q2 V2 Q3 V3": "V = V1, k12 = Q2/V1, k21 = Q2/V2, k13 = Q3/V1, k31 = Q3/V3",
    },
}


def library_model(name: str, span: Span) -> str:
    """The Mlxtran text that the name stands for."""
    if found := _FILE.fullmatch(name.removeprefix(PREFIX)):
        route, compartments, spelt = found.groups()
        inputs = _PARAMETER.findall(spelt)
        lag = ["Tlag"] * ("Tlag" in inputs)
        for names, arguments in _DISTRIBUTIONS[compartments].items():
            for absorption in _ROUTES[route]:
                for elimination in _ELIMINATIONS:
                    plain = [*lag, *absorption.split(), *elimination.split()]
                    if "".join(inputs) == spelt and sorted(inputs) == sorted(plain + names.split()):
                        return (
                            f"[LONGITUDINAL]\ninput = {{{', '.join(inputs)}}}\n"
                            f"EQUATION:\nCc = pkmodel({', '.join([*plain, arguments])})\n"
                            "OUTPUT:\noutput = Cc\n"
                        )
    advice = "only the standard PK models are built in, so save it from Monolix as a file and name that"
    raise refusal(f"the library model '{name}'", span, advice)
