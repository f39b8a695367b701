"""What was understood of a table."""

from typing import Any

import numpy as np

from pkdsl.data.population import Population
from pkdsl.language.model import CheckedModel


def describe(population: Population, model: CheckedModel) -> dict[str, Any]:
    """Plain values, ready for JSON. `doses` counts dose records, and `additional_doses` those from ADDL."""
    records = population.records
    counts = np.bincount(population.observations.output, minlength=len(model.outputs))
    return {
        "rows": len(population.row_numbers),
        "subjects": population.size,
        "doses": int(records.dose.sum()),
        "additional_doses": int(records.additional.sum()),
        "observations": {o.name: int(n) for o, n in zip(model.outputs, counts, strict=True) if o.observed},
        "left_out": dict(population.left_out),
        "notes": list(population.notes),
        "warnings": list(population.warnings),
    }
