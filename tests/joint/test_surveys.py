"""Real questionnaires, with the default settings. The benchmark repeats these over five seeds."""

import pytest
from joint.surveys import caffeine_effects, second_visit


@pytest.mark.slow
def test_the_second_visit_is_forecast_as_well_as_by_a_regression(reference):
    worst = second_visit(reference, seed=0).max()
    assert worst.error < 0.03
    assert worst.log_loss_ratio < 1.03


@pytest.mark.slow
def test_caffeine_makes_people_less_sleepy_and_more_jittery(reference):
    effects = caffeine_effects(reference, seed=0)
    assert max(effects["sleepy"]) < 0 < min(effects["jittery"])
