"""Forecasts glucose 30 minutes ahead with a Bayesian network, and says when the forecasts stop holding.

This is a demonstration and not a medical device. Do not change any treatment because of it.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from exports import ExportError, read_exports
from features import HORIZON, NAMES, features
from matplotlib import dates
from matplotlib.figure import Figure

import pkdsl

HERE = Path(__file__).parent
DISCLAIMER = "Not a medical device. Do not change any treatment because of this."
FEWEST_ROWS = 200


def split(table, test_days):
    """No training row's outcome lies among the test days."""
    start = table["TIME"].max() - 1440 * test_days
    train, test = table[table["TIME"] + HORIZON < start].dropna(), table[table["TIME"] >= start]
    if len(train) < FEWEST_ROWS or test["later"].isna().all():
        raise ExportError(f"only {len(train)} usable readings come before the last {test_days:g} days")
    return train, test


def forecast(model, train, test, seed=0, out=None):
    """With the fit. A run is sustained only if it lasts a day."""
    columns = ["TIME", *NAMES, "later"]
    fit = pkdsl.load(HERE / f"{model}.pkm").fit(train[columns], method="vi", seed=seed, out=out)
    rows = fit.predict(test[columns], level=0.9, sustained=round(1440 / test["TIME"].diff().median()), seed=seed)
    rows["clock"] = test["clock"].to_numpy() + pd.Timedelta(minutes=HORIZON)
    return fit, rows


def scores(train, test, rows):
    def rmse(predicted):
        return float(np.sqrt(np.nanmean((test["later"].to_numpy() - np.asarray(predicted)) ** 2)))

    slopes = np.linalg.lstsq(train[NAMES].assign(one=1.0), train["later"])[0]
    return {
        "rmse": rmse(rows["IPRED"]),
        "rmse_last_value": rmse(test["glucose"]),
        "rmse_linear": rmse(test[NAMES].assign(one=1.0) @ slopes),
        "coverage": float((rows["OUTSIDE"].dropna() == 0).mean()),
    }


def plot(rows):
    days = list(rows.groupby((rows["TIME"] - rows["TIME"].min()) // (1440 * 2.34)))
    figure = Figure(figsize=(11, 1 + 2.3 * len(days)), layout="constrained")
    for axes, (_, own) in zip(figure.subplots(len(days), squeeze=False, sharey=True)[:, 0], days, strict=True):
        # An empty row in each gap breaks the lines there.
        gaps = own.loc[own["TIME"].diff() > 20, ["clock"]] - pd.Timedelta(minutes=1)
        own = pd.concat([own, gaps]).sort_values("clock")
        axes.fill_between(own["clock"], own["LOWER"].clip(0), own["UPPER"], color="#AADAF4", lw=0, label="90% band")
        axes.plot(own["clock"], own["IPRED"], color="#0072B2", lw=0.8, label="forecast, made 30 minutes before")
        for kind, colour, marker in (("", "k", "."), ("passing", "#E69F00", "o"), ("sustained", "#D55E00", "s")):
            shown = own[own["EXCURSION"].fillna("").replace("undecided", "") == kind]
            axes.plot(shown["clock"], shown["later"], marker, color=colour, ms=2.5, mew=0, label=kind or "sensor")
        axes.xaxis.set_major_formatter(dates.DateFormatter("%a %d\n%H:%M"))
        axes.set_ylabel("Glucose (mg/dL)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, markerscale=2)
    figure.suptitle(DISCLAIMER)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder, for the run, the forecasts and their plot")
    parser.add_argument("--exports", type=Path, default=HERE / "data", help="a folder of a person's own")
    parser.add_argument("--dates", choices=["dmy", "mdy"], help="needed only where both would fit")
    parser.add_argument("--model", choices=["student", "normal"], default="student")
    parser.add_argument("--test-days", type=float, default=7, help="the last days, to forecast and not train on")
    options = parser.parse_args()
    if options.out.exists():
        raise ExportError(f"{options.out} exists; choose another name")
    train, test = split(features(read_exports(options.exports, options.dates)), options.test_days)
    fit, rows = forecast(options.model, train, test, out=options.out / "run")
    rows.to_csv(options.out / "forecast.csv", index=False)
    plot(rows).savefig(options.out / "forecast.png", dpi=120)
    (options.out / "scores.json").write_text(json.dumps(found := scores(train, test, rows), indent=1))
    print("RMSE in mg/dL: {rmse:.1f}. Last value {rmse_last_value:.1f}, regression {rmse_linear:.1f}.".format(**found))
    print(f"The 90% band held {found['coverage']:.0%} of the readings.")
    for run in rows.attrs["sustained"]:
        start, end = (rows.loc[rows["TIME"] == run[end], "clock"].iloc[0] for end in ("start", "end"))
        print(f"From {start:%a %d %b %H:%M} to {end:%a %d %b %H:%M} they kept leaving it: something may have changed.")
    print(*(f"warning: {warning}" for warning in fit.warnings), DISCLAIMER, sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (ExportError, pkdsl.PkdslError) as error:
        sys.exit(f"error: {error}")
