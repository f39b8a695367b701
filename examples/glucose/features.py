"""The five features, each from the past alone, and none across a gap in the sensor's readings."""

from pathlib import Path

import numpy as np
import pandas as pd

import pkdsl

NAMES = ["smoothed", "average", "momentum", "carbs", "insulin"]
# In minutes.
HORIZON, SLACK, GAP, HALF_LIFE, AVERAGE_OVER, MOMENTUM_OVER = 30, 2.5, 20, 2, 30, 10


def _of_stretch(stretch):
    t, level = stretch["TIME"].to_numpy(), stretch["glucose"].to_numpy()
    smoothed = stretch["glucose"].ewm(halflife=f"{HALF_LIFE}min", times=stretch["clock"]).mean()
    nearest = np.minimum(np.searchsorted(t, t + HORIZON - SLACK), len(t) - 1)
    return stretch.assign(
        smoothed=smoothed,
        average=smoothed.set_axis(stretch["clock"]).rolling(f"{AVERAGE_OVER}min").mean().to_numpy(),
        momentum=(smoothed - np.interp(t - MOMENTUM_OVER, t, smoothed)) / MOMENTUM_OVER,
        later=np.where(np.abs(t[nearest] - t - HORIZON) <= SLACK, level[nearest], np.nan),
    )[t - t[0] >= AVERAGE_OVER]


def dose_rows(exports, minutes, end):
    """For absorption.pkm. A pump's rate, in U/h, holds until its next row."""
    basal = exports["basal"]
    pump = basal[~basal["slow"].astype(bool)]
    lasting = np.diff(minutes(pump["time"]), append=end).clip(0)
    given = {"Stomach": exports["meals"], "Rapid": exports["bolus"], "Slow": basal[basal["slow"].astype(bool)]}
    parts = [{"TIME": minutes(own["time"]), "AMT": own["amount"], "RATE": 0.0, "CMT": to} for to, own in given.items()]
    rate = pump["amount"] / 60
    parts.append({"TIME": minutes(pump["time"]), "AMT": rate * lasting, "RATE": rate, "CMT": "Rapid"})
    return pd.concat(map(pd.DataFrame, parts)).query("AMT > 0").assign(EVID=1)


def features(exports):
    """A row per reading that has a past. `later` is the reading 30 minutes on, where there is one."""
    origin = min(table["time"].min() for table in exports.values() if len(table))

    def minutes(times):
        return ((times - origin) / pd.Timedelta(minutes=1)).to_numpy()

    readings = exports["glucose"].rename(columns={"time": "clock", "amount": "glucose"})
    readings["TIME"] = minutes(readings["clock"])
    samples = readings[["TIME"]].assign(EVID=0, AMT=0.0, RATE=0.0)
    events = pd.concat([dose_rows(exports, minutes, readings["TIME"].max()), samples])
    events = events.sort_values("TIME", kind="stable")
    absorbed = pkdsl.load(Path(__file__).parent / "absorption.pkm").simulate(events)
    readings[["carbs", "insulin"]] = absorbed[["carbs", "insulin"]].to_numpy()
    stretches = readings.groupby((readings["TIME"].diff() > GAP).cumsum())
    return pd.concat([_of_stretch(stretch) for _, stretch in stretches], ignore_index=True)
