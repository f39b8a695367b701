"""Comparisons that leave a record, from which scripts/validation.py writes docs/validation.md."""

import json

import numpy as np
import pytest


class Agreement:
    """`table` names one of that script's tables. Of many numbers, the pair nearest to failing is recorded."""

    def __init__(self, record_property):
        self._record_property = record_property

    def _record(self, table, case, ours, theirs, allowed, count=1):
        row = {"table": table, "case": case, "ours": float(ours), "theirs": float(theirs)}
        self._record_property("agreement", json.dumps(row | {"allowed": allowed, "count": count}))

    def close(self, table, case, ours, theirs, *, atol=0.0, rtol=0.0):
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol, equal_nan=False)
        ours, theirs = (np.ravel(side) for side in np.broadcast_arrays(ours, theirs))
        worst = np.argmax(np.abs(ours - theirs) / np.maximum(atol + rtol * np.abs(theirs), 1e-300))
        limits = [text for text, size in ((f"{100 * rtol:g}%", rtol), (f"{atol:.3g}", atol)) if size]
        self._record(table, case, ours[worst], theirs[worst], "± " + " + ".join(limits), ours.size)

    def below(self, table, case, ours, theirs, *, margin=0.0):
        assert ours < theirs + margin
        self._record(table, case, ours, theirs, f"below {margin:+.3g}" if margin else "below 0")


@pytest.fixture
def agree(record_property):
    return Agreement(record_property)
