"""`inspect.signature` evaluates annotations, so a public one must not name an import under TYPE_CHECKING."""

import inspect
from functools import cached_property

import pytest

import pkdsl
from pkdsl.api.distilling import Distillation
from pkdsl.api.functions import Functions
from pkdsl.api.importance import Importance
from pkdsl.api.joint_checking import JointVpc
from pkdsl.api.joint_fit import JointFit
from pkdsl.api.joint_model import JointModel
from pkdsl.api.networks import Network
from pkdsl.api.results import Comparison

CLASSES = [
    pkdsl.Fit,
    pkdsl.Model,
    JointFit,
    JointModel,
    JointVpc,
    Comparison,
    Distillation,
    Functions,
    Importance,
    Network,
]


def get_function(member):
    if isinstance(member, property):
        return member.fget
    return member.func if isinstance(member, cached_property) else member


@pytest.mark.parametrize("namespace", [pkdsl, *CLASSES], ids=lambda namespace: namespace.__name__)
def test_public_signatures_can_be_inspected(namespace):
    names = [name for name in dir(namespace) if not name.startswith("_") or name == "__init__"]
    functions = [get_function(getattr(namespace, name)) for name in names]
    signatures = [inspect.signature(function) for function in functions if inspect.isroutine(function)]
    assert signatures
    assert all(signature.return_annotation is not signature.empty for signature in signatures)
