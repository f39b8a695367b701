"""Random numbers for Gibbs sampling: a keyed hash of a counter, which XLA fuses into the step that uses it.

`jax.random` would take most of a sweep's time on a CPU.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

type Key = tuple[jax.Array, jax.Array]  # two uint32


def new_key(rng: np.random.Generator) -> tuple:
    return tuple(rng.integers(2**32, size=2, dtype=np.uint32))


def _mixed(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which each bit moves every other."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _hashed(key: Key, counter: jax.Array) -> jax.Array:
    return _mixed(_mixed(counter * np.uint32(0x9E3779B9) + key[0]) ^ key[1])


def fork(key: Key, number: jax.Array | int) -> Key:
    """A key is either forked or drawn from, never both."""
    counter = jnp.asarray(number).astype(jnp.uint32)
    return _hashed(key, counter), _hashed((key[1], key[0]), ~counter)


def uniform(key: Key, like: jax.Array) -> jax.Array:
    """Strictly between 0 and 1."""
    bits = _hashed(key, jnp.arange(math.prod(like.shape), dtype=jnp.uint32).reshape(like.shape))
    return ((bits >> 9).astype(jnp.int32).astype(like.dtype) + 0.5) * 2.0**-23
