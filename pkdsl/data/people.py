"""A table with a row per subject, for simulating a regimen."""

from dataclasses import replace

import numpy as np

from pkdsl.data.names import ROLES, key, matches
from pkdsl.data.population import Population
from pkdsl.data.reader import population_from
from pkdsl.data.settings import read_settings
from pkdsl.data.sources import Source, load
from pkdsl.errors import DataError
from pkdsl.language.dependencies import references
from pkdsl.language.model import CheckedModel


def read_people(source: Source, model: CheckedModel) -> Population:
    """A record per subject, with the model's covariates. No other column is taken for a time or a dose."""
    kept = {"where", "missing", "decimal", "sheet", *(key(covariate.column) for covariate in model.covariates)}
    lines = tuple(line for line in model.data if key(line.key) in kept)
    reading = replace(model, states=(), outputs=(), assignments=(), data=lines)
    settings = read_settings(reading)
    settings.roles = dict.fromkeys(ROLES.keys() - {"id"}, ())
    table = load(source, settings.form())
    if not any(matches(name, table.columns) for name in ("id", *ROLES["id"])):
        table.columns = {"ID": np.arange(1, len(table.row_numbers) + 1), **table.columns}
    # A model's filter is often about the records of its study, which this table does not have.
    if settings.where and not all(matches(name, table.columns) for name in references(settings.where.values[0])):
        table.notes.append(f"`{settings.where.source}` is not applied: the subjects' table lacks its columns.")
        settings.where = None
    people = population_from(table, reading, settings, "ignored")
    if people.size < len(people.records.time):
        raise DataError("the covariate table must have one row per ID; for covariates that change, simulate from DATA")
    return people
