"""Compiles the machine's functions once for each shape, through the engine's cache of executables."""

import threading
import time
from collections.abc import Callable
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import jax
import numpy as np

from pkdsl.engine.executables import compiled
from pkdsl.runtime import start_jax

PAGE = 128  # rows, so that a table of any length uses one executable
# The engine's options suit loops of scalars. These loops hash and exponentiate whole arrays, which wide vectors speed.
_XLA_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
_lock, _spent = threading.Lock(), threading.local()


def seconds() -> float:
    """That this thread has spent on compiling."""
    return getattr(_spent, "seconds", 0.0)


@lru_cache(maxsize=200)
def _executable(function: FunctionType, static: Any, structure: Any, shapes: tuple) -> Any:
    start_jax()
    identity = (function.__module__, function.__name__, static, str(structure))

    def flat(*given: Any) -> Any:
        return function(static, *jax.tree.unflatten(structure, given))

    return compiled(identity, flat, tuple(jax.ShapeDtypeStruct(*x) for x in shapes), _XLA_OPTIONS).result()


def run(function: Callable, static: Any, *arguments: Any) -> Any:
    """`function(static, *arguments)`, as numpy arrays."""
    leaves, structure = jax.tree.flatten(arguments)
    leaves = [np.asarray(leaf) for leaf in leaves]
    with _lock:
        started = time.perf_counter()
        executable = _executable(function, static, structure, tuple((x.shape, x.dtype.name) for x in leaves))
        _spent.seconds = seconds() + time.perf_counter() - started
    return jax.tree.map(np.asarray, executable(*leaves))


def paged(call: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """`call` on the arrays' rows, a page at a time. The last page is filled up with the first rows."""
    size = len(arrays[0])
    pages = [call(*(x[rows % size] for x in arrays)) for rows in np.arange(size + -size % PAGE).reshape(-1, PAGE)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:size], *pages)


def on_rows(function: Callable, static: Any, machine: Any, *arrays: np.ndarray) -> Any:
    return paged(partial(run, function, static, machine), *arrays)
