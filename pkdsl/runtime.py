"""The one process-wide setting that pkdsl makes, and the number of threads that it uses."""

import os


def start_jax() -> None:
    import jax

    jax.config.update("jax_enable_x64", True)


def default_threads() -> int:
    return os.process_cpu_count() or 1
