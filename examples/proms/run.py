"""Models a questionnaire jointly with exposure: python examples/proms/run.py FOLDER [SEED]"""

import sys
from pathlib import Path

from study import HERE, study

import pkdsl

out, seed = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
out.mkdir(exist_ok=True)
pk, table = study(seed)
table.to_csv(out / "symptoms.csv", index=False)

fit = pkdsl.load(HERE / "symptoms.pkm").fit(table, seed=seed, out=out / "run", overwrite=True)
print(fit, fit.importance(seed=seed, out=out / "importance.png", overwrite=True), sep="\n\n")
fit.report(out / "report.html", overwrite=True)

capped = fit.simulate(scenario="conc = min(conc, 4)", plot=out / "capped.png", overwrite=True)
for row in capped.attrs["comparison"]:
    if row["visit"] == 14:
        print("Day 14, {variable} = {level:g}: {unchanged:.1%}, and capped at 4 mg/L {changed:.1%}".format(**row))
print(f"Wrote symptoms.csv, run, report.html, importance.png and capped.png to {out}.")
