"""The shapes, the search and the edits of text, none of which needs a fit."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pkdsl
from pkdsl.analysis.carried_effects import LEVEL, Counterparts
from pkdsl.analysis.formula_fitting import Freedom, Rest, Target
from pkdsl.analysis.formula_names import declarations
from pkdsl.analysis.formula_search import search
from pkdsl.analysis.formulas import Factor, Formula, Spelling, inputs_of, slots_of
from pkdsl.analysis.model_edits import Source, pruned, read_names, without_effects
from pkdsl.analysis.network_sample import Sample
from pkdsl.analysis.network_sites import Usage, picked_output
from pkdsl.analysis.shapes import SHAPES, Variable
from pkdsl.analysis.splicing import in_place
from pkdsl.errors import OptionError
from pkdsl.language.model import TIME
from pkdsl.language.scalars import value_at
from pkdsl.report.equations import PLAIN

RANDOM = np.random.default_rng(0)
CP = Variable("cp", np.linspace(0, 4, 60) ** 2, moving=True)
WT = Variable("WT", RANDOM.uniform(5, 120, 60), 70.0)
AGE = Variable("AGE", RANDOM.uniform(20, 80, 60), 50.0)
BLOOD = Variable("Blood", np.linspace(0.5, 8, 60), np.full(60, 5.0), moving=True)


def value_of(text, **values):
    """By the language's own reading of the text."""
    model = pkdsl.compile(f"@covariates {' '.join(values)}\n@derived result = {text}").checked
    return value_at(model.assignments[-1].value, values)


factors = st.sampled_from(range(len(SHAPES))).flatmap(
    lambda k: st.permutations([0, 1]).map(lambda order: Factor(k, tuple(order[: SHAPES[k].inputs])))
)


@given(st.lists(st.lists(factors, min_size=1, max_size=2).map(tuple), max_size=2).map(tuple), st.data())
def test_a_formula_is_written_as_it_is_computed(terms, data):
    slots = slots_of(terms)
    held = data.draw(st.sets(st.sampled_from(range(len(slots)))))
    values = np.array([1.0 if k in held else data.draw(st.floats(0.2, 3)) for k in range(len(slots))])
    values[1 : 1 + len(terms)] *= [data.draw(st.sampled_from([1, -1])) for _ in terms]
    formula, reference = Formula(terms, values, frozenset(held)), data.draw(st.sampled_from([1.0, 1.5]))
    spellings = [Spelling("(a / b)", "(a / b)", f"{reference:g}"), Spelling("c", "max(c, 0)", "10")]
    text = formula.text({k: f"p{k}" for k in formula.free}, spellings)
    variables = [Variable("x", np.array([0.75]), reference), Variable("c", np.array([2.5]), 10.0)]
    written = value_of(text, a=3.0, b=4.0, c=2.5, **{f"p{k}": abs(values[k]) for k in formula.free})
    assert written == pytest.approx(formula.curve(variables)[0])


def best_for(values, *variables, **more):
    """As if each point were known to 1% of the curve's spread."""
    noisy = values + 0.01 * values.std() * np.random.default_rng(1).standard_normal(len(values))
    target = Target(variables, noisy, np.zeros((len(values), 0)), np.zeros(0), 100 / values.std(), **more)
    return search(target, cost=8.0)[0]


@pytest.mark.parametrize(
    ("curve", "variable", "kind", "parameters"),
    [
        (lambda x: 0.3 * x, CP, "linear", [0.3]),
        (lambda x: 2 + 5 * x / (3 + x), CP, "Emax", [2, 5, 3]),
        (lambda x: 3 / (3 + x), CP, "inhibition", [3]),
        (lambda x: 4 * x**3 / (5**3 + x**3), CP, "sigmoid Emax", [4, 5, 3]),
        (lambda x: 7 * np.exp(-0.2 * x), CP, "exponential", [7, -0.2]),
        (lambda x: 0.5 * x + 6 * x / (1.5 + x), CP, "linear + Emax", [0.5, 6, 1.5]),
        (lambda x: (5 / x) ** 0.3, BLOOD, "feedback", [0.3]),
        (lambda x: 0.4 * x * np.log(12 / x), BLOOD, "linear × Gompertz", [0.4, 12]),
        (lambda x: 3 * (x / 70) ** 0.75, WT, "power", [3, 0.75]),
    ],
)
def test_the_search_finds_each_form(curve, variable, kind, parameters):
    found = best_for(curve(variable.values), variable)
    assert found.kind == kind
    assert found.values[found.free] == pytest.approx(parameters, rel=0.05)


def test_an_idle_input_is_dropped_and_a_scale_is_left_to_the_model():
    values = 3 * (WT.values / 70) ** 0.75 * 2 / (2 + CP.values)
    found = best_for(values, WT, AGE, CP, freedom=Freedom(pivot=0.0))
    assert (found.kind, inputs_of(found.terms)) == ("power × inhibition", [0, 2])
    assert [*found.values[found.free], found.shift.scale] == pytest.approx([0.75, 2, 3], rel=0.02)


def test_a_network_on_the_log_scale_gets_the_forms_of_its_exponential():
    values = 0.4 + 0.75 * np.log(WT.values / 70) - np.log1p((45 / AGE.values) ** 4)
    found = best_for(values, WT, AGE, freedom=Freedom(offset=True), exponentiated=True)
    assert (found.kind, found.logged) == ("power × sigmoid Emax", True)
    assert [*found.values[found.free], found.shift.offset] == pytest.approx([0.75, 45, 4, 0.4], rel=0.05)


@pytest.mark.parametrize(
    ("amplitude", "subtracted", "drained", "names", "upper"),
    [
        (0.8, True, False, ["imax", "ic50"], 1),
        (0.8, False, False, ["emax", "ec50"], np.inf),
        (-3.0, False, False, ["imax", "ic50"], np.inf),
        (0.8, False, True, ["vmax", "km"], np.inf),
    ],
)
def test_names_and_bounds_follow_what_the_term_does(amplitude, subtracted, drained, names, upper):
    emax = Factor([shape.name for shape in SHAPES].index("Emax"), (0,))
    formula = Formula(((emax,),), np.array([0, amplitude, 2]), frozenset([0]))
    top, half = declarations(formula, [Variable("cp", CP.values, None, True, drained)], subtracted).values()
    assert ([top.name, half.name], top.value, top.upper, half.lower) == (names, abs(amplitude), upper, 0)


def usage_of(text):
    source = Source(text, {}, ())
    model = source.check()
    return Usage(source, model, next(p for p in model.parameters if p.layers))


CONTEXTS = ["X", "a * X", "X * a", "a / X", "X / a", "a - X", "X - a", "X + a", "1 + X", "1 - X", "-X", "X^a", "a^X"]
CONTEXTS += [
    "2X",
    "2(X)",
    "exp(X)",
    "exp(a + X)",
    "exp(X - a)",
    "exp(a - X)",
    "a / exp(X + a)",
    "exp(X)^a",
    "(1 - X) * a",
    "2(1 + X)",
    "a / (1 + X)",
]
FORMULAS = ["1", "0", "b", "-b", "a + b", "a / b", "-a * b", "log(a + b)", "log(a) * log(b)", "1 - a / b", "-1 + a * b"]


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_spliced_formula_keeps_its_value(context):
    head = "@param nn ∈ MLPDomain(1, 1)\n@covariates a b\n@derived y = "
    usage = usage_of(head + context.replace("X", "nn(a)[1]"))
    for formula in FORMULAS:
        edit = in_place(usage.source, picked_output(usage.sites[0])[1], formula)
        spliced = usage.source.with_edits([edit]).text.removeprefix(head)
        wanted = value_of(context.replace("X", f"({formula} + 0 * a)"), a=2.0, b=0.7)
        assert value_of(spliced, a=2.0, b=0.7) == pytest.approx(wanted, nan_ok=True), spliced


def test_a_factor_that_comes_to_1_is_left_out():
    usage = usage_of("@param nn ∈ MLPDomain(1, 1)\n@covariates a\n@derived y = a * (1 + nn(a)[1])")
    edit = in_place(usage.source, picked_output(usage.sites[0])[1], "0")
    assert usage.source.with_edits([edit]).text.endswith("y = a")


@pytest.mark.parametrize(
    ("rate", "dose", "level"),
    [
        ("k * (base * (1 - nn(C)[1]) - R)", 0, 0),
        ("k * (base - nn(C)[1] * R)", 0, 1),
        ("k * (base * nn(C, R)[1] - R)", 0, 1),
        ("k * (base * (1 - nn(C)[1]) - R)", 10, None),
        ("k * (base * (1 - nn(C, t)[1]) - R)", 0, None),
        ("k * (base * (1 - nn(C)[1]) - R) + 0.01", 0, None),
        ("k * nn(C)[1] * R", 0, None),
    ],
)
def test_only_a_turnover_that_starts_in_balance_is_at_rest(rate, dose, level):
    usage = usage_of(f"""
        @param begin
            nn ∈ MLPDomain({1 + rate.count(",")}, 1); k ∈ RealDomain(init = 0.3); base ∈ RealDomain(init = 7)
        end
        @init C = {dose}
        @init R = base
        @dynamics C' = -C
        @dynamics R' = {rate}
        @derived y ~ Normal(R, 1)
    """)
    natural = np.concatenate([p.init for p in usage.model.parameters])
    sample = Sample(SimpleNamespace(natural=natural), usage, frozenset())
    vars(sample)["leaves"] = dict.fromkeys(["C", "R", TIME], CP.values) | {"@observed": np.ones(60, bool)}
    rest = sample._rest(0, [CP] * len(usage.inputs))
    assert (rest and rest.level) == level


def test_neither_a_formula_nor_its_effects_move_a_baseline_at_rest():
    values, drift = 1 - 0.9 * np.exp(-0.3 * CP.values), {None: np.full((1, 60), 0.1)}
    rest = Rest(("R",), [Variable("cp", np.zeros(60))], 0.0)
    assert best_for(values, CP).curve(rest.variables) == pytest.approx(0.1, abs=0.01)
    found = best_for(values, CP, rest=rest)
    assert not found.curve(rest.variables).any()
    target = Target([CP], values, np.zeros((60, 0)), np.zeros(0), 1.0)
    assert [effect.place for effect in Counterparts(found, target, drift).best()] == [LEVEL]
    counterparts = Counterparts(found, replace(target, rest=rest), drift)
    placings = [counterparts.best(), *counterparts.others(counterparts.best())]
    assert LEVEL not in {effect.place for placing in placings for effect in placing}


def test_calls_are_found_under_any_name_and_inputs_lose_their_scaling():
    usage = usage_of("""
        @derived y ~ Normal(g(size, Central / V / 10) + V, 1)
        @pre begin
            size = (WT - 70) / 15
            V = exp(η[3])
            f = fix(vary(nn; b2 = η[2]), η[1]); g = first ∘ f
        end
        @param nn ∈ MLPDomain(3, 2, 1)
        @random η ~ MvNormal(3, 0.1)
        @covariates WT
        @dynamics Central' = -Central
    """)
    assert usage.effects == ["η[1]", "η[2]"]
    assert [PLAIN.text(own.inner[0]) for own in usage.inputs] == ["WT", "Central / V"]
    assert value_at(usage.inputs[0].outer, {"@input": 100.0}) == 2


def test_a_network_of_itself_is_refused():
    with pytest.raises(OptionError, match="among its own inputs"):
        _ = usage_of("@param nn ∈ MLPDomain(1, 1)\n@derived y = nn(nn(t))[1]").sites


def test_pruning_takes_what_only_the_network_read_and_leaves_the_comments():
    before = """# A heading.
@const width = 3
@param begin
    "What it learns."
    nn ∈ MLPDomain(2, width, 1)  # Small on purpose.
    k ∈ RealDomain(); ke0 ∈ RealDomain(); σ ∈ RealDomain(lower = 0)
end
@covariates WT, AGE
@pre begin
    age = AGE / 50
end
@dynamics begin
    Central' = -k * WT * Central
    Effect' = ke0 * (Central - Effect)
end
@derived y ~ Normal(Central * nn(age, Effect)[1], σ)
"""
    source = Source(before.replace(" * nn(age, Effect)[1]", ""), {"width": 4}, ())
    after, removed = pruned(source, read_names(Source(before, {}, ())), ["Central"])
    assert after.text == (
        "# A heading.\n@param begin\n    # Small on purpose.\n    k ∈ RealDomain(); σ ∈ RealDomain(lower = 0)\nend\n"
        "@covariates WT\n@dynamics begin\n    Central' = -k * WT * Central\nend\n@derived y ~ Normal(Central, σ)\n"
    )
    assert sorted(removed) == ["AGE", "Effect", "age", "ke0", "nn", "width"]
    assert not after.check().warnings


@given(st.sets(st.integers(1, 4), min_size=1, max_size=3), st.booleans())
def test_the_remaining_effects_keep_their_covariances(dead, full):
    matrix = np.diag([1.0, 2, 3, 4]) + 0.01 * full * np.outer([1, 2, 3, 5], [1, 2, 3, 5])
    rows = "; ".join(" ".join(map(str, row)) for row in matrix)
    domain = f"PSDDomain([{rows}])" if full else "PDiagDomain([1, 2, 3, 4]; fixed = [true, false, false, true])"
    kept = [k for k in range(1, 5) if k not in dead]

    def text(used):
        terms = " + ".join(f"{10**k} * η[{k}]" for k in used)
        return f"@param Ω ∈ {domain}\n@random η ~ MvNormal(Ω)\n@derived begin\nm = {terms}\ny ~ Normal(m, 1)\nend"

    old = pkdsl.compile(text(range(1, 5))).checked
    source, old_names = without_effects(Source(text(kept), {}, ()), old, [f"η[{k}]" for k in dead])
    new = source.check()
    (before,), (after,) = old.parameters, new.parameters
    starts = dict(zip(before.elements, before.init, strict=True))
    assert after.init == pytest.approx([starts[old_names[name]] for name in after.elements])
    assert [after.is_free(name) for name in after.elements] == [before.is_free(old_names[x]) for x in after.elements]
    assert value_at(new.assignments[0].value, {f"η[{k}]": x for k, x in enumerate(kept, 1)}) == sum(
        10**k * k for k in kept
    )
