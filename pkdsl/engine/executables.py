"""Compiles kernels in the background, and keeps the executables in memory and in the cache."""

import contextlib
import os
import platform
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache as memoised
from typing import Any

import jax
import jaxlib.version
import numpy as np
from jax.experimental import serialize_executable

from pkdsl import cache
from pkdsl.engine.kernel import Kernel

# Level 1 compiles a third faster than the default and runs as fast.
QUICK_OPTIONS = {"xla_backend_optimization_level": 1}
# XLA would hand a sum over thousands of lanes to a library, and the loop around it would not be native.
NATIVE_OPTIONS = QUICK_OPTIONS | {"xla_cpu_experimental_ynn_fusion_type": ""}
_MOST_IN_MEMORY = 200

_compilers = ThreadPoolExecutor(thread_name_prefix="pkdsl-compile")
_executables: OrderedDict[tuple, Future] = OrderedDict()
_lock = threading.Lock()


@memoised
def _machine() -> tuple:
    instructions = np.show_config("dicts")["SIMD Extensions"]
    return (jax.__version__, jaxlib.version.__version__, platform.platform(), instructions, os.environ.get("XLA_FLAGS"))


def _load(key: str) -> Any | None:
    if (stored := cache.read(key)) is None:
        return None
    try:
        cpu = jax.devices("cpu")[:1]
        return serialize_executable.deserialize_and_load(*stored, backend="cpu", execution_devices=cpu)
    except jax.errors.JaxRuntimeError:
        return None


def _compile(lowered: Any, key: str, options: dict[str, Any]) -> Any:
    executable = lowered.compile(compiler_options=options)
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        cache.write(key, serialize_executable.serialize(executable))
    return executable


def _lowered(function: Callable[..., Any], arguments: tuple) -> Any:
    cpu = jax.sharding.make_single_device_sharding(jax.devices("cpu")[0])
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=cpu), arguments)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"), np.errstate(all="ignore"):
        return jax.jit(lambda *args: function(*args)).trace(*shapes).lower()


def _arguments(kernel: Kernel) -> tuple:
    return tuple(jax.ShapeDtypeStruct(shape, np.float64) for shape in kernel.argument_shapes)


def lower(kernel: Kernel) -> Any:
    return _lowered(kernel, _arguments(kernel))


def _executable(identity: tuple, lowered: Callable[[], Any], options: dict[str, Any]) -> Future:
    with _lock:
        if identity not in _executables:
            key = cache.key_of(identity, _machine())
            if (executable := _load(key)) is None:
                _executables[identity] = _compilers.submit(_compile, lowered(), key, options)
            else:
                _executables[identity] = Future()
                _executables[identity].set_result(executable)
        _executables.move_to_end(identity)
        if len(_executables) > _MOST_IN_MEMORY:
            _executables.popitem(last=False)
        return _executables[identity]


def executable_for(kernel: Kernel) -> Future:
    """Returns once the kernel is traced, so that the next one can be traced while this one compiles."""
    return _executable(
        kernel.identity, lambda: lower(kernel), NATIVE_OPTIONS if kernel.program.networks else QUICK_OPTIONS
    )


def compiled(identity: tuple, function: Callable[..., Any], arguments: tuple, options: dict[str, Any]) -> Future:
    """As `executable_for`. `identity` must determine the function, and `arguments` are like those of its calls."""
    shapes = repr(jax.tree.map(lambda x: (x.shape, x.dtype.name), arguments))
    return _executable((*identity, shapes), lambda: _lowered(function, arguments), options)
