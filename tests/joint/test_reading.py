"""From a table to a joint model's patients."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pkdsl
from pkdsl.analysis.joint_rows import Layout
from pkdsl.data.patients import read_patients
from pkdsl.joint.coding import Coding

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "ID": [9, 9, 2, 2, 999, 999, 4],
        "VISIT": ["pre", "post"] * 3 + ["post"],
        "pain": [1, 9, 3, 2, NAN, 1, 2],
        "vas": [9, 40, 999, 5, 60, 75, 30],
        "sex": ["F", "F", None, "M", "M", "M", "F"],
    }
)
LINES = ["pain ∈ Levels(1:3; missing = 9) | VISIT", "vas ∈ Gaussian(missing = 999) | VISIT", 'sex ∈ Binary("F", "M")']


def model_of(lines=LINES, data=()):
    return pkdsl.compile("\n".join(["@param m ∈ RBMDomain(2)", "@joint m begin", *lines, "end"]), data=data)


def read(table=TABLE, lines=LINES, data=()):
    return read_patients(table, model_of(lines, data).checked)


def test_gaps_codes_and_absent_visits_are_missing():
    patients = read()
    assert (patients.ids.tolist(), patients.visits) == ([9, 2, 999, 4], ("pre", "post"))
    np.testing.assert_array_equal(patients.values[:, 0], [[0, NAN], [2, 1], [NAN, 0], [NAN, 1]])
    np.testing.assert_array_equal(patients.values[:, 1], [[9, 40], [NAN, 5], [60, 75], [NAN, 30]])
    np.testing.assert_array_equal(patients.values[:, 2, 0], [0, 1, 1, 0])


def test_the_whole_tables_codes_spare_ids_and_a_variable_with_its_own():
    patients = read(lines=["pain ∈ Levels(1:3) | VISIT", *LINES[1:]], data="missing = (9, 999)")
    np.testing.assert_array_equal(patients.values, read().values)
    assert patients.ids.tolist() == [9, 2, 999, 4]


def test_a_code_is_a_gap_before_an_expression_sees_it():
    patients = read(lines=["hurts ∈ Binary(missing = 9) | VISIT", LINES[2]], data="hurts = pain > 1")
    np.testing.assert_array_equal(patients.values[:, 0], [[0, NAN], [1, 1], [NAN, 0], [NAN, 1]])


@pytest.mark.parametrize(("keep", "pain"), [("first", 1), ("last", 2)])
def test_duplicates_are_settled_as_asked(keep, pain):
    assert read(pd.concat([TABLE, TABLE[-1:].assign(pain=3)]), data=f"duplicates = :{keep}").values[3, 0, 1] == pain


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"table": TABLE.replace({"pain": {3: 4}})},
            r"not one of its levels, 1, 2, 3 \(1 row\)\n  ID 2, row 3: pain is 4",
        ),
        ({"table": TABLE.replace({"sex": {"M": "m"}})}, 'row 4: sex is "m"'),
        ({"table": TABLE.assign(sex=["F", "M", *"MMMMF"])}, r"sex differs(.|\n)*\| VISIT"),
        ({"table": pd.concat([TABLE, TABLE[:1]])}, r"several rows for one visit(.|\n)*row 1:(.|\n)*row 8:"),
        ({"table": TABLE.iloc[[1, 0, 2, 3]]}, "order of the visits"),
        ({"table": TABLE.drop(columns="ID")}, "no column ID"),
        ({"table": TABLE.drop(columns="vas")}, "no column vas"),
        ({"lines": [LINES[0], "vas ∈ Gaussian | VISIT"]}, r"looks like a code(.|\n)*vas is 999"),
        ({"lines": [LINES[0], "vas ∈ Gaussian(upper = 100) | VISIT"]}, "vas is not within"),
        ({"lines": [LINES[0], "vas ∈ Gaussian | VISIT"], "data": "missing = (9, 999)"}, r"missing = \[999\]"),
        ({"lines": ["pain ∈ Levels(1:9)", LINES[2]]}, r"several rows(.|\n)*\| VISIT"),
        ({"data": 'visits = ("pre", "later")'}, r"not one of the model's(.|\n)*row 2"),
        ({"data": "amt = 1"}, "no setting or variable of a joint model"),
    ],
)
def test_a_doubtful_table_is_refused(arguments, message):
    with pytest.raises(pkdsl.DataError, match=message):
        read(**arguments)


@given(st.permutations(range(len(TABLE))), st.integers(1, len(TABLE)))
def test_rows_in_any_order_are_written_back_as_they_were_read(order, count):
    model, table = model_of(data='visits = ("pre", "post")'), TABLE.iloc[order[:count]]
    coding, patients = Coding.of(model.joint, read()), read_patients(table, model.checked)
    columns = Layout(coding, patients, []).simulated(coding.values(patients)[None], None)
    again = read_patients(columns, model.checked)
    np.testing.assert_array_equal(again.values, patients.values)
    written = pd.DataFrame(columns).set_index(["ID", "VISIT"]).vas
    np.testing.assert_array_equal(written[list(zip(table.ID, table.VISIT, strict=True))], table.vas.replace(999, NAN))


def test_a_row_per_patient_needs_no_id():
    patients = read({"a": ["TRUE", "false", ""], "b": [1.5, 2, 3]}, ["a ∈ Binary", "b ∈ Gaussian(log = true)"])
    np.testing.assert_array_equal(patients.values[..., 0], [[1, 1.5], [0, 2], [NAN, 3]])
