"""Compares pkdsl with SciPy and diffrax on generated problems. The exit status is 1 if any check fails."""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

import jax
import pandas as pd
from engine.differential.comparison import Report, check_structure
from engine.differential.models import generate_structures
from engine.differential.regimens import build_dataset

import pkdsl


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--structures", type=int, default=200, help="number of model structures")
    parser.add_argument("--problems", type=int, default=10, help="number of problems per structure")
    parser.add_argument("--first", type=int, default=0, help="index of the first structure")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reference-cache", type=Path, metavar="DIRECTORY", help="stores and reuses references")
    parser.add_argument("--references-only", action="store_true", help="compute and compare only the references")
    parser.add_argument("--show", metavar="STRUCTURE:PROBLEM", help="check one problem, and print its model and data")
    return parser.parse_args()


def print_problem(problem, reference):
    print(problem.structure.format_model(problem.values))
    print(build_dataset(problem.regimen).to_csv(index=False))
    expected = pd.DataFrame(reference["scipy"], problem.regimen.all_times, problem.structure.states)
    print("SciPy's solution:", expected.to_string(float_format="{:.8g}".format), sep="\n")


def print_summary(report):
    sections = {
        "Counts": report.counts,
        "Rejected draws": report.rejections,
        "Failures": Counter(kind for _, kind, _ in report.failures),
        "Worst errors": {kind: f"{error:.2g} in {label}" for kind, (error, label) in report.worst_errors.items()},
    }
    for title, entries in sections.items():
        print(f"\n{title}", *(f"  {name}: {value}" for name, value in entries.items()), sep="\n")
    failed_count = len({label for label, _, _ in report.failures})
    print(f"\n{failed_count} of {report.counts['problems']} problems failed, in {time.process_time():.0f} s of CPU.")
    if failed_count:
        print("To reproduce one, pass the same --seed and --show STRUCTURE:PROBLEM.")


def main():
    arguments, report = parse_arguments(), Report()
    indices, problem_indices = range(arguments.first, arguments.first + arguments.structures), range(arguments.problems)
    if arguments.show:
        indices, problem_indices = ([int(index)] for index in arguments.show.split(":"))
    if cache_directory := arguments.reference_cache:
        cache_directory.mkdir(parents=True, exist_ok=True)
    print(f"pkdsl from {Path(pkdsl.__file__).parent}, seed {arguments.seed}", flush=True)
    structures = generate_structures(arguments.seed, indices[-1] + 1)
    for index in indices:
        printed_count = len(report.failures)
        last_result = check_structure(
            structures[index],
            arguments.seed,
            index,
            problem_indices,
            report,
            cache_directory,
            arguments.references_only,
        )
        if arguments.show:
            print_problem(*last_result)
        for label, kind, description in report.failures[printed_count:]:
            print(f"{label} {kind}: {description}", flush=True)
        jax.clear_caches()  # releases the compiled code, which no later structure uses
    print_summary(report)
    return bool(report.failures)


if __name__ == "__main__":
    sys.exit(main())
