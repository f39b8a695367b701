"""What the benchmarks share. Each is a script, to be run on a quiet machine."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def median_of(count, work):
    runs = [timed(work) for _ in range(count)]
    return statistics.median(seconds for seconds, _ in runs), runs[-1][1]


def output(words, **environment):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(f"{' '.join(done.args)} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


# A small parent, since a process's peak memory starts at its parent's. Not converged, status 3, is a result too.
_WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(0 if status == 3 else status)
"""


def measured(words, **environment):
    """A whole process's seconds, peak megabytes and output."""
    *lines, last = output([sys.executable, "-S", "-c", _WATCHER, *words], **environment).splitlines()
    return *map(float, last.split()), "\n".join(lines)


def command(cache, *words):
    """A whole pkdsl process."""
    return output([sys.executable, "-m", "pkdsl", *words], PKDSL_CACHE_DIR=str(cache))


def rscript(script, *words):
    """A whole R process, whose last line of output is JSON."""
    lines = output(["Rscript", HERE / "nlmixr2" / script, *words]).splitlines()
    return json.loads(lines[-1]) if lines else None


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))
