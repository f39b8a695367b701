"""A seeded sample of the generated problems. `differential/run.py` runs all of them."""

import pytest
from engine.differential.comparison import Report, check_structure
from engine.differential.models import generate_structures

SEED = 0
PROBLEM_COUNT = 3
STRUCTURE_INDICES = [2, 4, 8, 13, 16, 23, 24]
STIFF_STRUCTURE_INDEX = 13  # too stiff for the explicit diffrax reference


@pytest.fixture(scope="module")
def structures():
    return generate_structures(SEED, max(STRUCTURE_INDICES) + 1)


def test_sample_covers_dosing_features(structures):
    for feature in ("regrowth", "steady_state", "superposition", "transit", "infusion", "lag", "periodic"):
        assert any(getattr(structures[index], feature) for index in STRUCTURE_INDICES), feature


@pytest.mark.parametrize("index", STRUCTURE_INDICES)
def test_predictions_match_references(structures, index):
    report = Report()
    check_structure(structures[index], SEED, index, range(PROBLEM_COUNT), report)
    assert not report.failures, "reproduce with: python tests/engine/differential/run.py --show STRUCTURE:PROBLEM"
    assert report.counts["comparisons with scipy"] == PROBLEM_COUNT
    assert report.counts["comparisons with diffrax"] > 0 or index == STIFF_STRUCTURE_INDEX
