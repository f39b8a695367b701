import numpy as np
import pytest
from data.tables import ORAL, assert_same, checked, faults, oral, read, refusal, static
from hypothesis import given
from hypothesis import strategies as st

import pkdsl
from pkdsl.data import read_population


@pytest.mark.parametrize(
    ("written", "ids"),
    [
        (["3", "1.00E+00", "1", "1.0"], [3, 1]),
        (["007", "008"], ["007", "008"]),
        (["007", "7"], ["007", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1_23", "12_3"], ["1_23", "12_3"]),
        (["90071992547409921", "90071992547409922"], ["90071992547409921", "90071992547409922"]),
        (["9007199254740992", "9007199254740993"], ["9007199254740992", "9007199254740993"]),
        (["B", " A", "A "], ["B", "A"]),
    ],
)
def test_ids_are_the_users_own(written, ids):
    assert read("ID,y / " + " / ".join(f"{name},1" for name in written), static()).ids.tolist() == ids


def test_ids_that_look_alike():
    assert read("ID,y / 007,1 / 7,1 / 8,1", static()).warnings == (
        "These IDs look alike, and are read as different subjects: 007, 7.",
    )


def test_composite_ids_stay_distinct():
    population = read("S,P,y / a-b,c,1 / a,b-c,2 / a,c,3 / a-b,c,4", static(), "id = (S, P)")
    assert population.ids.tolist() == ["a-b-c", "a-b-c#2", "a-c"]
    assert population.observations.value.tolist() == [1, 4, 2, 3]


def test_without_id_or_time():
    population = read("y / 1 / 2", static())
    assert (population.ids.tolist(), population.records.time.tolist()) == ([1], [0, 0])
    assert "There is no ID column, so the table is one subject." in population.notes
    assert read("ID,time,y / 1,before,1 / 1,after,2", static()).records.time.tolist() == [0, 0]
    assert faults("y / 1", static("y ~ Normal(s * t, 1)")) == ["There is no column TIME"]


def test_missing_id_and_time():
    assert faults("ID,TIME,DV / ,0,1 / 1,,1") == [
        "An ID is missing (1 row) | row 2: ID is empty",
        "A time is missing (1 row) | ID 1, row 3: TIME is empty",
    ]


@given(st.permutations([1, 1, 1, 2, 2, 3, 3, 3]))
def test_interleaving_changes_nothing_within_a_subject(ids):
    ids = np.array(ids)
    time = np.array([(ids[:row] == name).sum() for row, name in enumerate(ids)])
    columns = {"ID": ids, "TIME": time, "AMT": ids * (time == 0), "DV": ids * time}
    grouped = np.argsort([ids.tolist().index(name) for name in ids], kind="stable")
    population = read_population(columns, checked())
    assert_same(population, read_population({k: v[grouped] for k, v in columns.items()}, checked()), but=["source"])
    assert population.records.source.tolist() == grouped.tolist()
    assert any("brought together" in note for note in population.notes) == (np.diff(grouped) != 1).any()


RESTART = "ID,TIME,AMT,DV / 1,0,5,. / 1,2,.,1 / 2,0,6,. / 1,0,7,. / 1,1,.,2"


def test_time_that_goes_back_needs_a_reason():
    assert refusal(RESTART) == (
        "data.csv has 1 problem:\n\n"
        "Time goes back without a reset (1 row)\n"
        "  ID 1, row 5: TIME is 0\n"
        "  Fix: say why in @data: `time_restart = :period` (a new period, with a reset), "
        "`:subject` (the ID is "
        "used again for someone else) or `:sort` (the rows are out of order). `periods = COLUMN` numbers periods."
    )


def test_a_new_period():
    records = read(RESTART, ORAL, "time_restart = :period").records
    assert records.time.tolist() == [0, 2, 0, 1, 0]
    assert records.reset.tolist() == [0, 0, 1, 0, 0]


def test_a_reused_id():
    population = read(RESTART, ORAL, "time_restart = :subject")
    assert population.ids.tolist() == ["1", "2", "1#2"]
    assert population.offsets.tolist() == [0, 2, 3, 5]
    assert not population.records.reset.any()


def test_sorting_keeps_ties_in_file_order():
    assert read(RESTART, ORAL, "time_restart = :sort").records.source.tolist() == [0, 3, 4, 1, 2]
    table = "TIME,AMT,DV / 0.30000000000000004,.,1 / 0,5,. / 0.3,5,."
    assert read(table, ORAL, "time_restart = :sort").records.source.tolist() == [1, 0, 2]


def test_sorting_does_not_cross_a_reset():
    table = "TIME,EVID,AMT,DV / 0,1,5,. / 2,0,.,1 / 1,0,.,1 / 0,4,5,. / 1,0,.,1"
    assert faults(table, ORAL, "time_restart = :sort") == [
        "Rows cannot be sorted across a reset (1 row) | row 5: EVID is 4, TIME is 0"
    ]


def test_times_that_agree_up_to_rounding_are_one():
    time = read("TIME,DV / 0.30000000000000004,1 / 0.3,1 / 1000,1 / 1000.000001,1").records.time
    assert time.tolist() == [0.30000000000000004, 0.30000000000000004, 1000, 1000.000001]


def test_the_start():
    table = "ID,TIME,DV / 1,2,1 / 2,-1,1"
    note = (
        "The states start at time 0, before the first record of 1 subject. "
        "NONMEM starts them at the first record, as `@options t0 = :first` does."
    )
    assert read(table).start.tolist() == [0, -1]
    assert note not in read(table).notes
    assert note in read(table, oral(extra="@init Central = 1")).notes
    assert read(table, oral(extra="@options t0 = :first")).start.tolist() == [2, -1]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("8:00", "33:30:00"),
        ("2024-02-28 23:00", "2024-03-01T00:30:00"),
        ("2024-02-28T23:00Z", "2024-03-01T02:30+02:00"),
        ("28/02/2024 23:00", "01/03/2024 00:30"),
        ("2/28/2024 11:00 PM", "3/1/2024 12:30 AM"),
        ("28.02.2024 23:00", "1.3.2024 0:30"),
        ("28FEB2024:23:00:00", "01MAR2024:00:30:00"),
        ("28-Feb-24 23:00", '"March 1, 2024 00:30"'),
        ("2024-01-01", "2024-01-02 01:30"),
    ],
)
def test_clock_times_and_dates(first, second):
    population = read(f"ID,TIME,DV / 1,{first},1 / 1,{second},1 / 2,{second},1")
    assert population.records.time.tolist() == [0, 25.5, 0]
    assert "Time is read from TIME, in hours since each subject's first record." in population.notes
    assert "time" not in population.roles


def test_a_date_column():
    rows = "DV / 2024-01-31,23,1 / 2024-02-01,24,1"
    assert read(f"DATE,TIME,{rows}").records.time.tolist() == [23, 24]
    assert read(f"DATE=DROP,TIME,{rows}").records.time.tolist() == [0, 25]
    assert read(f"DAY,HOUR,{rows}", ORAL, "time = (DAY, HOUR)").records.time.tolist() == [0, 25]
    assert read(f"DATE,X,{rows}", ORAL, "time_unit = :days").records.time.tolist() == [0, 1]
    assert read("DATE,TIME,DV / 1,8:00,1 / 2,7:00,1").records.time.tolist() == [0, 23]
    assert read("DAT1,TIME,DV / 1/2/24,8:00,1 / 2/2/24,7:00,1").records.time.tolist() == [0, 23]


def test_the_models_time_unit():
    text = oral(extra='@metadata timeu = u"minute"')
    assert read("TIME,DV / 8:00,1 / 9:30,1", text).records.time.tolist() == [0, 90]
    with pytest.raises(pkdsl.DataError, match=r"time = TIME \* 3600 / 60"):
        read("TIME (h),DV / 1,1", text)
    assert read("TIME (h),DV / 1,1", text, "time = TIME * 3600 / 60").records.time.tolist() == [60]


def test_dates_that_read_two_ways():
    table = "TIME,DV / 01/01/2024,1 / 01/02/2024,1"
    assert refusal(table) == (
        "data.csv has 1 problem:\n\n"
        "The order of day, month and year is ambiguous (1 row)\n"
        '  row 3: TIME is "01/02/2024"\n'
        "  Fix: add `date_order = :dmy` or `date_order = :mdy` to @data, or write dates as 2024-01-31."
    )
    assert read(table, ORAL, "date_order = :dmy").records.time.tolist() == [0, 31 * 24]
    assert read(table, ORAL, "date_order = :mdy").records.time.tolist() == [0, 24]


def test_faulty_clock_times():
    assert faults("TIME,DV / 8:00,1 / 8.30,1 / 9:00,1") == [
        "A time is not a clock time, as the others are (1 row) | row 3: TIME is 8.30"
    ]
    assert faults("TIME,DV / 2024-01-01,1 / 2024-02-30,1") == [
        'A date is not understood (1 row) | row 3: TIME is "2024-02-30"'
    ]
    assert refusal("TIME,DV / 23:00,1 / 1:00,1").endswith("Clock times that pass midnight need a DATE column.")
