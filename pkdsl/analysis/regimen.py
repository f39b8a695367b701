"""Virtual subjects and their dosing, without a data file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pkdsl.data import Columns, Population, evaluate, read_population
from pkdsl.data.names import ROLES, key, matches
from pkdsl.data.people import read_people
from pkdsl.data.population import Floats, Ints
from pkdsl.errors import DataError, OptionError
from pkdsl.language import parse_settings
from pkdsl.language.dependencies import references
from pkdsl.language.model import CheckedModel, Covariate, Ref, Text

_FIELDS = ("amt", "time", "cmt", "adm", "rate", "duration", "ii", "addl", "ss")
MOST_TIMES, MOST_SUBJECTS = 5_000_000, 10_000_000


@dataclass(frozen=True)
class Design:
    """Subjects who differ only in constant covariates share one template in `population`."""

    population: Population
    template: Ints  # of each subject
    covariates: Floats | None = None  # [subject, covariate], where they are not the templates' own
    people: Columns | None = None  # a row per subject, where there is no table of records
    arm: str | None = None
    unmapped: Columns | None = None  # the same rows before @data has acted on them


def parse_times(times: Any) -> Floats:
    """Numbers, or text such as "0.5, 1, 2:2:24", where a range is start:stop or start:step:stop."""
    try:
        pieces = [np.array(times, float).reshape(-1)] if not isinstance(times, str) else []
        for part in times.split(",") if isinstance(times, str) else ():
            numbers = [float(number) for number in part.split(":")]
            start, step, stop = numbers if len(numbers) > 2 else (numbers[0], 1.0, numbers[-1])
            if not (step > 0 and (len(numbers) > 2) <= (stop - start) / step <= MOST_TIMES):
                raise OptionError(
                    f"'{part.strip()}' is not a range of 2 to {MOST_TIMES:,} times; write start:step:stop"
                )
            # Rounded, so that 0.1 three times over is the time of a dose at 0.3.
            pieces.append(np.round(start + step * np.arange(int((stop - start) / step + 1e-9) + 1), 12))
    except TypeError, ValueError:
        raise OptionError(f'times must be numbers or ranges, such as "0.5, 1, 2:2:24", not {times!r}') from None
    result = np.unique(np.concatenate(pieces))
    if not len(result) or not np.isfinite(result).all():
        raise OptionError("times must be one or more finite numbers")
    return result


class People(NamedTuple):
    """A row per virtual subject."""

    columns: Columns  # ID first, and each covariate as the model sees it
    unmapped: Columns
    covariates: Floats
    read: Population


def _people(model: CheckedModel, dosing: set[str], subjects: int | None, table: Any, seed: int) -> People:
    """`dosing` are the names in the doses. Given a number other than the table's size, rows are drawn from it."""
    mapped = {key(line.key) for line in model.data}
    known = {key(covariate.column) for covariate in model.covariates}
    # What only a dose reads is a covariate too, if @data defines it.
    extra = tuple(Covariate(name, name) for name in sorted(dosing) if key(name) in mapped - known - ROLES.keys())
    model = replace(model, covariates=model.covariates + extra)
    unknown = [c for c in model.covariates if table is None and key(c.column) not in mapped]
    if missing := sorted({c.column for c in unknown if c.reading != "occasion"}):
        raise OptionError(
            f"the model needs {', '.join(missing)}: give --covariates FILE, or --data '{missing[0]} = NUMBER'"
        )
    # A regimen is one occasion.
    numbered = {"ID": np.arange(1, (subjects or 1) + 1)} | {c.column: np.ones(subjects or 1, int) for c in unknown}
    read = read_people(numbered if table is None else table, model)
    rows, ids = np.arange(read.size), read.ids
    if subjects and subjects != read.size:
        rows, ids = np.random.default_rng([seed, 3]).integers(read.size, size=subjects), np.arange(1, subjects + 1)
    source, values = read.records.source[rows], read.records.covariates[rows]
    unmapped = {"ID": ids} | {name: own[source] for name, own in read.table.items() if name != read.roles["id"]}
    seen = {c.column: own for c, own in zip(model.covariates, values.T, strict=True) if c.reading == "number"}
    seen = {next(iter(matches(name, unmapped)), name): own for name, own in seen.items()}
    return People(unmapped | seen, seen | unmapped, values[:, : len(model.covariates) - len(extra)], read)


def _dose_fields(model: CheckedModel, part: str, people: Columns) -> tuple[Columns, str | None]:
    size, states = len(people["ID"]), {state.name for state in model.states}
    fields, name = {"TIME": np.zeros(size)}, None
    for line in parse_settings(part, origin="--dose"):
        field, (value, *more) = line.key.lower(), line.values
        if field not in (*_FIELDS, "name") or more:
            raise OptionError(f"a dose takes one value each for {', '.join(_FIELDS)} and name, not `{line.source}`")
        word = value.value if isinstance(value, Text) else value.name if isinstance(value, Ref) else None
        if field == "name":
            name = word or line.source.partition("=")[2].strip()
        elif field in ("cmt", "adm") and word and (isinstance(value, Text) or word in states):
            fields[field.upper()] = np.full(size, word, object)
        else:
            fields[field.upper()] = np.broadcast_to(evaluate(value, people), size)
    if "AMT" not in fields:
        raise OptionError(f'the dose "{part.strip()}" has no amt')
    if "II" in fields and not fields.keys() & {"ADDL", "SS"}:
        raise OptionError(f'the dose "{part.strip()}" has ii, so it needs addl for the number of repeats, or ss=1')
    return fields, name


def _with_own_rates(parts: list[Columns]) -> list[Columns]:
    """A RATE column would turn the model's own duration off in the parts that give none."""
    for part in parts:
        if "RATE" in part and "DURATION" not in part and (np.minimum(part["RATE"], part["AMT"]) > 0).all():
            part["DURATION"] = part["AMT"] / part.pop("RATE")
    return parts


def _arm(model: CheckedModel, dose: str | None, subjects: People, label: str | None) -> Design:
    people, covariates, size = subjects.columns, subjects.covariates, len(subjects.covariates)
    parsed = [_dose_fields(model, part, people) for part in (dose or "").split(";") if part.strip()]
    parts = [fields | {"EVID": np.ones(size)} for fields, _ in parsed] or [
        {"TIME": np.zeros(size), "EVID": np.full(size, 2)}
    ]
    if any(state.rate or state.duration for state in model.states):
        parts = _with_own_rates(parts)
    codes = np.column_stack([np.unique(values, return_inverse=True)[1] for part in parts for values in part.values()])
    _, first, template = (
        np.unique(codes, axis=0, return_index=True, return_inverse=True) if codes.any() else (0, [0], codes[:, 0])
    )
    table = {"ID": np.repeat(people["ID"][first], len(parts))}
    for name in dict.fromkeys(name for part in parts for name in part):
        table[name] = np.column_stack([part.get(name, np.full(size, np.nan))[first] for part in parts]).reshape(-1)
    order = np.lexsort((table["TIME"], np.repeat(np.arange(len(first)), len(parts))))
    try:
        read = read_population(
            {k: v[order] for k, v in table.items()}, replace(model, covariates=(), data=()), observations="ignored"
        )
    except DataError as error:
        raise OptionError(f'in the dose "{dose}":\n{error}') from None
    records = replace(read.records, covariates=covariates[first][read.subject_of_record])
    name = next((name for _, name in parsed if name), label)
    warnings = (*subjects.read.warnings, *(read.warnings if dose else ()))
    population = replace(read, records=records, notes=subjects.read.notes, warnings=warnings)
    return Design(population, template, covariates, people, name, subjects.unmapped)


def regimen_designs(model: CheckedModel, dose: Any, subjects: int | None, covariates: Any, seed: int) -> list[Design]:
    """One per arm, all on the same subjects. `dose` is one arm's text, a list of them, or names to texts."""
    if (subjects or 0) > MOST_SUBJECTS:
        raise OptionError(f"the limit is {MOST_SUBJECTS:,} subjects; for more, add replicates")
    arms = (
        dose
        if isinstance(dose, Mapping)
        else dict(enumerate([dose] if dose is None or isinstance(dose, str) else dose, 1))
    )
    if not arms or not all(isinstance(text, str) or dose is None for text in arms.values()):
        raise OptionError('dose must be text such as "amt=100, ii=12, addl=9", or a list or a dict of such texts')
    parts = [part for text in arms.values() for part in (text or "").split(";") if part.strip()]
    lines = [line for part in parts for line in parse_settings(part, origin="--dose")]
    dosing = {name for line in lines for value in line.values for name in references(value)}
    people, named = _people(model, dosing, subjects, covariates, seed), isinstance(dose, Mapping) or len(arms) > 1
    designs = [_arm(model, text, people, str(label) if named else None) for label, text in arms.items()]
    if len({design.arm for design in designs}) < len(designs):
        raise OptionError("each arm needs a name of its own")
    return designs
