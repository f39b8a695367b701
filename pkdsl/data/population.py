"""A validated table: every subject's records in flat arrays, in the order in which they act."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating]
type Ints = NDArray[np.int64]
type Flags = NDArray[np.bool_]
# A table by columns. Numbers are float64 with NaN for a gap, or int64; anything else is an object array.
type Columns = dict[str, np.ndarray]

MODELLED_RATE = -1.0
MODELLED_DURATION = -2.0


@dataclass(frozen=True)
class Records:
    """One entry per record. A row that is both dose and observation gives two: the dose, then EVID 0.

    Within a subject, `time` goes back only where `reset` is set, and times that agree up to rounding are
    equal. Dose fields are 0 on other records, and nothing is NaN.
    """

    source: Ints  # position in `Population.table`
    time: Floats
    reset: Flags  # EVID 3 or 4, or a new period
    dose: Flags  # EVID 1 or 4
    sample: Flags  # EVID 0 or 2, whatever its DV and MDV: where a prediction is reported
    amount: Floats
    targets: Flags  # [record, state]: the states that each get the whole amount
    # [record, state]: 0 for a bolus, a rate, MODELLED_RATE or MODELLED_DURATION. Only a state that has the
    # model's `rate` or `duration` gets those codes. A duration column has been turned into a rate.
    rate: Floats
    interval: Floats
    additional: Ints
    steady: Ints  # SS: 0, 1 or 2. With amount 0 and interval 0, a constant infusion.
    covariates: Floats  # [record, covariate], in the model's order, gaps filled
    claims: Flags  # [record, output]: what a value on this EVID 0 record is, or would be, an observation of


@dataclass(frozen=True)
class Observations:
    """One entry per value that enters the likelihood, ordered by record and then by output.

    Where `lower < upper` the value is only known to lie between them (CENS and LIMIT; an end may be
    infinite). Otherwise both equal `value`.
    """

    record: Ints
    output: Ints  # position in the model's outputs
    value: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Population:
    """Subject `i` owns records `offsets[i]` to `offsets[i + 1]`, of which there is at least one."""

    ids: np.ndarray  # the user's own, one per subject, and distinct
    offsets: Ints
    start: Floats  # per subject: the time at which @init holds
    records: Records
    observations: Observations
    table: Columns  # the whole input, rows left out included, under the user's column names
    row_numbers: Ints  # per row of `table`: its number in the file, as an editor or a spreadsheet shows it
    # Role (id, time, dv, ...) or output name to the column of `table` that it reads as is.
    roles: dict[str, str]
    notes: tuple[str, ...]  # what was understood: each output's source, rows left out and why, gaps filled
    warnings: tuple[str, ...]  # what is legal but probably a mistake
    # Why rows give no record or no observation, and how many they are.
    left_out: dict[str, int] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def subject_of_record(self) -> Ints:
        return np.repeat(np.arange(self.size), np.diff(self.offsets))

    @property
    def digest(self) -> str:
        """Of all that a likelihood depends on."""
        arrays = [self.offsets, self.start, *vars(self.records).values(), *vars(self.observations).values()]
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def subset(self, subjects: Ints) -> Population:
        """These subjects, who are sorted and distinct, with only their own rows of the table."""
        kept = np.isin(self.subject_of_record, subjects)
        records = {name: values[kept] for name, values in vars(self.records).items()}
        observed = {name: values[kept[self.observations.record]] for name, values in vars(self.observations).items()}
        rows, records["source"] = np.unique(records["source"], return_inverse=True)
        observed["record"] = (np.cumsum(kept) - 1)[observed["record"]]
        return replace(
            self,
            ids=self.ids[subjects],
            offsets=np.r_[0, np.cumsum(np.diff(self.offsets)[subjects])],
            start=self.start[subjects],
            records=Records(**records),
            observations=Observations(**observed),
            table={name: values[rows] for name, values in self.table.items()},
            row_numbers=self.row_numbers[rows],
        )
