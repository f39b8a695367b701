"""Other tools' tables load as they stand. The expected counts were taken apart from the reader."""

import pytest
from data.tables import ORAL, TWO_OUTPUTS, assert_same, checked, oral, static

from pkdsl.data import describe, load_population, read_population, save_population

TIMED = oral(extra="@dosecontrol begin\nrate = (Central = k,)\nduration = (Central = k,)\nend")
BY_CMT = ("conc = (DV, CMT == 1)", "effect = (DV, CMT == 3)")
BY_TYPE = ("conc = (Y, TYPE == 0)", "effect = (Y, TYPE == 1)")

# Path to (subjects, dose rows, observations), the model, and its @data lines.
CASES = {
    "data/Bolus_2CPT": ((120, 120, 2280), ORAL),
    "data/Oral_1CPT": ((120, 120, 2273), ORAL),
    "data/Oral_1CPTMM": ((120, 120, 2279), ORAL),
    "data/Oral_1CPT_ss": ((120, 120, 2274), ORAL),
    "data/mavoglurant": ((120, 198, 2427), ORAL, "time_restart = :period"),
    "data/nimoData": ((12, 120, 321), ORAL),
    "data/nmtest": ((54, 81, 7074), TIMED, "conc = CP"),
    "data/pheno_sd": ((59, 589, 155), ORAL),
    "data/theo_md": ((12, 84, 264), ORAL),
    "data/theo_sd": ((12, 12, 132), ORAL),
    "data/warfarin": ((32, 32, 483), TWO_OUTPUTS),
    "data/wbcSim": ((45, 52, 176), ORAL),
    "events/dosing": ((29, 36, 0), TIMED),
    "events/explicit_time_ode": ((1, 0, 0), ORAL),
    "events/other_event_records": ((5, 1, 16), ORAL),
    "events/steady_state_lag": ((28, 50, 0), TIMED),
    "events/time_varying_covariate": ((1, 1, 0), ORAL),
    "monolix/friberg_neutropenia": ((45, 52, 176), ORAL),
    "monolix/neural_ode": ((20, 20, 120), ORAL, "dose_rows = :observe"),
    "monolix/theophylline": ((12, 12, 120), ORAL),
    "monolix/warfarin_pk": ((32, 32, 247), ORAL, "where = dvid != 2"),
    "monolix/warfarin_pkpd": ((32, 32, 483), TWO_OUTPUTS),
    "nonmem/infusion_covariates": ((60, 60, 240), ORAL),
    "nonmem/moxonidine": ((74, 74, 476), ORAL),
    "nonmem/occasion_variability": ((30, 60, 240), ORAL),
    "nonmem/oral_one_cpt": ((39, 38, 741), ORAL, "where = id != 2"),
    "nonmem/phenobarbital": ((59, 589, 155), ORAL),
    "nonmem/pk_binary_joint": ((288, 288, 4320), TWO_OUTPUTS, "amt = DOSE", "time_restart = :subject", *BY_TYPE),
    "nonmem/theophylline_fo": ((12, 12, 132), ORAL, "header = (ID, AMT, TIME, DV, WT)"),
    "nonmem/tmdd_ode": ((50, 100, 1568), TWO_OUTPUTS, *BY_CMT),
    "nonmem/two_cpt_blq": ((100, 100, 500), ORAL, "dv = LOGC"),
    "nonmem/wang2007": ((10, 0, 20), ORAL),
    "nonmem/warfarin_pkpd": ((32, 32, 483), TWO_OUTPUTS),
    "nonmem/weibull_tte": ((100, 0, 100), ORAL),
    "posteriordb/eight_schools": ((8, 0, 8), static(), "id = school"),
    "posteriordb/lotka_volterra": ((1, 0, 42), TWO_OUTPUTS, "conc = hare", "effect = lynx"),
    "posteriordb/one_cpt_michaelis_menten": ((1, 0, 20), ORAL),
    "proms/caffeine_mood": ((1414, 0, 2946), static(), "where = id != missing", "id = (study, id)", "y = active"),
    "proms/nhs_eq5d": ((5000, 0, 10000), static(), "y = mo"),
    "proms/qlq_c30": ((40, 0, 117), static(), "y = q3"),
}


def test_every_table_has_a_case(reference):
    tables = [*reference.rglob("data.csv"), *reference.glob("data/*.csv")]
    # A dataset in nonmem_runs needs its control stream's $INPUT and $DATA, so it belongs to the importer's tests.
    tables = [path for path in tables if not path.is_relative_to(reference / "nonmem_runs")]
    assert {_name(path.relative_to(reference).as_posix()) for path in tables} == set(CASES)


def _name(path):
    return path.removesuffix("/data.csv").removesuffix(".csv")


@pytest.mark.parametrize("name", CASES)
def test_a_table_loads_and_can_be_saved(reference, tmp_path, name):
    counts, *model = CASES[name]
    model = checked(*model)
    path = reference / (f"{name}.csv" if name.startswith("data/") else f"{name}/data.csv")
    population = read_population(path, model, observations="optional")
    summary = describe(population, model)
    assert (summary["subjects"], summary["doses"], sum(summary["observations"].values())) == counts
    save_population(population, tmp_path / "data.csv")
    assert_same(load_population(tmp_path / "data.csv", model, observations="optional"), population)
