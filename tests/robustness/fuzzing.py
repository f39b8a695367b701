"""Damages the project's own models and tables at random. As a script: fuzzing.py INPUTS [SEED]

Each input must give a result or one of pkdsl's errors, within a time limit.
"""

import faulthandler
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import pkdsl

ROOT = Path(__file__).parents[2]
PIECES = re.compile(r"\w+|\s|.")
ODD = [
    "",
    "0",
    "-1",
    "1e308",
    "1e-320",
    "NaN",
    "Inf",
    ".",
    "99999999999",
    '"',
    "'",
    "\0",
    "é",
    "\n",
    ",",
    ";",
    "[]",
    "()",
]
SLOW_SECONDS, HUNG_SECONDS = 20, 300


def texts(*patterns):
    return [path.read_text(encoding="utf-8") for pattern in patterns for path in sorted(ROOT.glob(pattern))]


MODELS = texts("examples/**/*.pkm", "tests/*/models/*.pkm", "tests/language/good/*.pkm", "pkdsl/library/*.pkm")
PROJECTS = texts("examples/*.mlxtran")
TABLES = [
    (pkdsl.load(path.with_suffix(".pkm")), path.read_text().splitlines()[:40])
    for path in sorted(ROOT.glob("examples/*.csv"))
]
WORDS = {
    own: sorted({piece for text in own for piece in PIECES.findall(text)}) for own in map(tuple, (MODELS, PROJECTS))
}


def mutated(text, words, rng):
    """Mostly a word for a word, so that many inputs get past the parser."""
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        kind, lines, pieces = rng.random(), text.split("\n"), PIECES.findall(text) or [""]
        if kind < 0.2:
            lines.insert(
                rng.randrange(len(lines)), rng.choice(lines) if kind < 0.07 else lines.pop(rng.randrange(len(lines)))
            )
            text = "\n".join(lines)
        elif kind < 0.23:
            text = text[: rng.randrange(len(text) + 1)]
        else:
            own = [k for k, piece in enumerate(pieces) if piece.isalnum() or kind > 0.8] or [0]
            pieces[rng.choice(own)] = rng.choice(rng.choice([ODD, words, [pieces[k] for k in own]]))
            text = "".join(pieces)
        text = text or "\n\n"
        text += "\n" * ("\n" not in text)
    return text


def model(rng, folder):
    path = folder / "input.pkm"
    path.write_text(mutated(re.sub("#.*", "", rng.choice(MODELS)), WORDS[tuple(MODELS)], rng), encoding="utf-8")
    return path, lambda: pkdsl.load(path).show(rng.choice(["equations", "latex", "jax"]))


def mlxtran(rng, folder):
    path = folder / "input.mlxtran"
    (folder / "theophylline.csv").write_bytes((ROOT / "examples/theophylline.csv").read_bytes())
    path.write_text(mutated(rng.choice(PROJECTS), WORDS[tuple(PROJECTS)], rng), encoding="utf-8")
    return path, lambda: pkdsl.import_mlxtran(path)


def table(rng, folder):
    (checked, lines), path = rng.choice(TABLES), folder / "input.csv"
    headers = ["ADDL", "II", "SS", "RATE", "EVID", "MDV", "CENS", "LIMIT", "CMT", "DVID", "DATE", "2024-01-31", "12:30"]
    content = bytearray(mutated("\n".join(lines), headers, rng).encode())
    if rng.random() < 0.1:
        content[rng.randrange(len(content))] = rng.randrange(256)
    path.write_bytes(content)
    return path, lambda: checked.check(path)


def fuzz(make, count, seed=0):
    """How many inputs were accepted, and a report of each that was slow or raised anything but pkdsl's errors."""
    accepted, faults = 0, []
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(count):
            (path, read), started = make(random.Random(f"{seed} {number}"), Path(scratch)), time.process_time()
            faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True, file=sys.__stderr__)
            try:
                read()
                accepted += 1
            except pkdsl.PkdslError:
                pass
            except Exception:
                faults.append(f"input {number}: {path.read_bytes()!r}\n{traceback.format_exc(-3)}")
            finally:
                faulthandler.cancel_dump_traceback_later()
            faults += [f"input {number} was slow: {path.read_bytes()!r}"] * (
                time.process_time() - started > SLOW_SECONDS
            )
    return accepted, faults


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for make in (model, mlxtran, table):
        accepted, faults = fuzz(make, *map(int, sys.argv[1:]))
        print(
            f"{make.__name__}: {sys.argv[1]} inputs, {accepted} accepted, {len(faults)} faults",
            *faults,
            sep="\n",
            flush=True,
        )
