"""The glucose example on four pump users: three weeks' training, and the last week as the test. Whole processes."""

import json
import sys
import tempfile
import time
from pathlib import Path

from timing import output

ROOT = Path(__file__).parents[2]
PEOPLE = ROOT.parent / "shared/reference/glucose/t1d_uom"

for model in sys.argv[1:] or ["normal", "student"]:
    for person in ("2301", "2307", "2308", "2309"):
        with tempfile.TemporaryDirectory() as scratch:
            started, out = time.perf_counter(), Path(scratch, "out")
            command = [ROOT / "examples/glucose/run.py", out, "--exports", PEOPLE / person, "--model", model]
            output([sys.executable, *command], PKDSL_CACHE_DIR=scratch)
            scores = json.loads((out / "scores.json").read_text()) | {"seconds": time.perf_counter() - started}
        print(model, person, *(f"{name} {value:.3f}" for name, value in scores.items()), sep="  ", flush=True)
