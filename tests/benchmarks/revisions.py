"""Times the fits of fits.py beside another revision's: python tests/benchmarks/revisions.py CHECKOUT [CASE ...]

CHECKOUT is a clone of that revision. Rscript must be on the PATH, with nlmixr2data.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from fits import DEFAULT_CASES, FOCEI
from timing import HERE, output, print_header, print_row, rscript, timed

REPEAT_COUNT = 3


def time_fit(checkout, cache_directory, arguments):
    """Return the seconds that a whole process takes, and its objective."""
    command = [sys.executable, "-P", "-m", "pkdsl", "fit", *arguments]
    seconds, text = timed(lambda: output(command, PYTHONPATH=str(checkout), PKDSL_CACHE_DIR=cache_directory))
    return seconds, json.loads(text)["ofv"]


def compare_revisions(directory, checkouts, name):
    case, _, method = name.partition(":")
    model, dataset, _ = FOCEI[case]
    arguments = [model, directory / f"{dataset}.csv", "--json", "--out", directory / "run", "--overwrite"]
    arguments += ["--method", method] if method else []
    cold, cached, objectives = ([], []), ([], []), [None, None]
    # The revisions alternate, so that a change in the machine's speed affects both.
    for _ in range(REPEAT_COUNT):
        for index, checkout in enumerate(checkouts):
            cache_directory = tempfile.mkdtemp(dir=directory)
            for durations in (cold, cached):
                seconds, objectives[index] = time_fit(checkout, cache_directory, arguments)
                durations[index].append(seconds)
    cells = []
    for durations in (cold, cached):
        baseline, current = map(statistics.median, durations)
        cells += [f"{baseline:.2f} s", f"{current:.2f} s ({current / baseline - 1:+.0%})"]
    print_row(name, *cells, f"{objectives[1] - objectives[0]:+.1e}")


def main(directory, baseline_checkout, cases):
    rscript("export.R", directory)
    print_header("Case", "Baseline, empty cache", "Current", "Baseline, cached", "Current", "Change in objective")
    for name in cases:
        compare_revisions(directory, [baseline_checkout, HERE.parents[1]], name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), Path(sys.argv[1]).resolve(), sys.argv[2:] or DEFAULT_CASES)
