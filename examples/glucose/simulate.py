"""Writes four weeks of exports for the person in person.pkm: python simulate.py FOLDER

In the last week one dinner's bolus comes two hours late, and then insulin works 40% less well for good.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import pkdsl

DAY, DAYS, GRAMS_PER_UNIT = 1440, 28, 10


def write_exports(folder, seed=0, late_bolus_day=22, resistant_from_day=25):
    rng = np.random.default_rng(seed)
    meals = (DAY * np.arange(DAYS)[:, None] + 60 * (np.array([7.5, 13, 19]) + rng.normal(0, 0.6, (DAYS, 3)))).round()
    grams = (np.array([40, 60, 70]) * rng.lognormal(0, 0.25, meals.shape)).round()
    boluses = meals - rng.integers(0, 15, meals.shape)
    if late_bolus_day is not None:
        boluses[late_bolus_day, 2] += 120
    logged = {
        "meals": pd.DataFrame({"TIME": meals.ravel(), "carbs_g": grams.ravel()}),
        "bolus": pd.DataFrame({"TIME": boluses.ravel(), "dose": (grams.ravel() / GRAMS_PER_UNIT).round(1)}),
        "basal": pd.DataFrame({"TIME": [0.0], "rate": [1.0]}),
    }
    eaten = grams.ravel() * rng.lognormal(0, 0.12, grams.size)  # counting is never exact
    events = pd.concat(
        [
            pd.DataFrame({"TIME": [0], "AMT": 24.0 * DAYS, "RATE": 1 / 60, "CMT": "Rapid"}),
            pd.DataFrame({"TIME": meals.ravel(), "AMT": eaten, "CMT": "Stomach"}),
            pd.DataFrame({"TIME": boluses.ravel(), "AMT": logged["bolus"]["dose"], "CMT": "Rapid"}),
            pd.DataFrame({"TIME": np.arange(0, DAY * DAYS, 5)}),
        ]
    ).sort_values("TIME", kind="stable")
    events["sensitivity"] = np.where(events["TIME"] >= DAY * (resistant_from_day or DAYS), 0.6, 1.0)
    sensor = pkdsl.load(Path(__file__).parent / "person.pkm").simulate(events, seed=seed)
    # The sensor is changed every ten days, and is silent for two hours then.
    logged["glucose"] = sensor.loc[sensor["TIME"] % (10 * DAY) >= 120, ["TIME", "glucose"]].round().astype(int)
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in logged.items():
        clock = pd.Timestamp("2024-03-04") + pd.to_timedelta(table.pop("TIME"), unit="min")
        table.set_index(clock.dt.strftime("%Y-%m-%d %H:%M").rename("time")).to_csv(folder / f"{name}.csv")


if __name__ == "__main__":
    write_exports(Path(sys.argv[1]))
