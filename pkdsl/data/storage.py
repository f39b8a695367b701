"""A population's table in a run folder, free of the form of the file that it came from."""

import os
from dataclasses import replace

import numpy as np

from pkdsl.data.outputs import Need
from pkdsl.data.population import Population
from pkdsl.data.reader import population_from
from pkdsl.data.settings import Form, read_settings
from pkdsl.data.sources import load
from pkdsl.data.table import Table
from pkdsl.data.writing import write_table
from pkdsl.errors import DataError
from pkdsl.language.model import CheckedModel

_ROW = "PKDSL_ROW"


def save_population(population: Population, path: str | os.PathLike[str]) -> None:
    """Writes the whole table, with the row numbers of the user's file in a first column."""
    write_table({_ROW: population.row_numbers, **population.table}, path)


def load_population(
    path: str | os.PathLike[str], model: CheckedModel, *, observations: Need = "required"
) -> Population:
    """The population that was saved, less the notes on its file's form, such as a skipped title."""
    settings = read_settings(model)
    return population_from(stored_table(path, settings.form()), model, settings, observations)


def stored_table(path: str | os.PathLike[str], form: Form) -> Table:
    form = replace(form, header=(), decimal="stored", sheet=None, expected=form.expected | {_ROW.lower()})
    table = load(path, replace(form, missing=()))
    if _ROW not in table.columns:
        raise DataError(f"{path} is not a table saved by pkdsl: it has no column {_ROW}.")
    table.row_numbers = table.columns.pop(_ROW).astype(np.int64)
    table.stored = True
    return table
