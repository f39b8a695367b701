"""Runs a task for many subjects: pages of rows, threads, and another solver where the first one fails."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import jax
import numpy as np

from pkdsl.compiler import compile_program
from pkdsl.compiler.program import Features
from pkdsl.data.names import listed
from pkdsl.data.population import Floats, Ints, Population
from pkdsl.engine.executables import executable_for
from pkdsl.engine.kernel import JOB_HEADER, RESULT_HEADER, Kernel, result_width
from pkdsl.engine.rows import NO_OUTPUT, Column, columns_of
from pkdsl.engine.schedule import build_schedule, features_of, ranks_within
from pkdsl.engine.settings import EXPLICIT, IMPLICIT, SolverSettings
from pkdsl.engine.status import ADVICE, Status
from pkdsl.engine.tasks import Task, split_totals
from pkdsl.errors import SolveError
from pkdsl.language.model import CheckedModel
from pkdsl.runtime import default_threads

_WORTH_A_THREAD = 3e-4  # seconds
_FAILURES_SHOWN = 5
_LARGEST_BUFFER = 1 << 19  # numbers
# Bits of a subject's `fallback`.
_IMPLICIT, _NO_FORMULAS = 1, 2


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="pkdsl-run")


def _capacity(most: int, width: int, least: int) -> int:
    """Fewer where each is wide, as with a lane for every weight: each call clears its whole buffer."""
    while most * width > _LARGEST_BUFFER and most // 4 >= least:
        most //= 4
    return most


@dataclass(frozen=True)
class Outcome:
    """By job, except `values`, which has each job's rows in turn, and NaN from the row at which it failed."""

    status: Ints
    row: Ints  # the last one reached
    totals: dict[str, Floats]
    values: Floats


class Runner:
    """One model on one population. Results do not depend on the number of threads."""

    def __init__(
        self,
        model: CheckedModel,
        population: Population,
        wanted: Literal["observations", "samples"],
        settings: SolverSettings,
        features: Features | None = None,
    ) -> None:
        started = time.perf_counter()
        self.model, self.population, self.settings = model, population, settings
        self.program = compile_program(model, features or features_of(model, population))
        self.compile_seconds = time.perf_counter() - started
        self.schedule = build_schedule(model, self.program, population, wanted)
        self.threads = settings.threads or default_threads()
        self.row_counts, self.output_counts = (np.diff(self.schedule.offsets), np.diff(self.schedule.output_offsets))
        self.fallback = np.zeros(population.size, int)
        # Fixed sizes, so that another table needs no compiling unless one subject alone overflows a page.
        self._page_rows, self._page_jobs = (2048, 128) if wanted == "observations" else (16384, 256)
        while self._page_rows < self.row_counts.max():
            self._page_rows *= 4
        self._paginate()
        self._kernels: dict[tuple[Task, int], Kernel] = {}
        self._seconds_per_row: dict[tuple[Task, int], float] = {}

    def _paginate(self) -> None:
        offsets, table = self.schedule.offsets, self.schedule.table
        firsts = [0]
        while firsts[-1] < self.population.size:
            firsts.append(int(np.searchsorted(offsets, offsets[firsts[-1]] + self._page_rows, side="right")) - 1)
        self._page_of = np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))
        self._page_start = offsets[firsts]
        self._pages = []
        for start, stop in itertools.pairwise(self._page_start):
            page = np.zeros((self._page_rows, table.shape[1]))
            page[: stop - start] = table[start:stop]
            self._pages.append(jax.device_put(page, jax.devices("cpu")[0]))

    @property
    def notes(self) -> list[str]:
        stiff = np.count_nonzero(self.fallback & _IMPLICIT)
        return (
            [f"The equations were stiff for {stiff} of the subjects, who were solved by {IMPLICIT[0]}."]
            if stiff
            else []
        )

    @property
    def warnings(self) -> list[str]:
        warnings = []
        records = self.population.records
        if self.program.cumulative and np.delete(records.reset, self.population.offsets[:-1]).any():
            warnings.append("a reset restarts the risk of an event; end the follow-up before it with a row of value 0")
        return warnings

    def column(self, name: Column) -> Floats:
        return self.schedule.table[:, columns_of(self.program).index(name)]

    def kernel(self, task: Task, fallback: int = 0) -> Kernel:
        program = self.program
        if fallback & _NO_FORMULAS:
            program = compile_program(self.model, program.features, formulas=False)
        solver = self.settings.solver
        if solver == "auto":
            solver = IMPLICIT[0] if fallback & _IMPLICIT else EXPLICIT[0]
        if (task, fallback) not in self._kernels:
            jobs = _capacity(self._page_jobs, result_width(program, task), 1)
            outputs = _capacity(self._page_rows, task.row_width(program), int(self.output_counts.max()))
            self._kernels[task, fallback] = Kernel(program, task, solver, self._page_rows, jobs, outputs)
        return self._kernels[task, fallback]

    def prepare(self, *tasks: Task) -> None:
        """Starts compiling, side by side."""
        started = time.perf_counter()
        for task in tasks:
            executable_for(self.kernel(task))
        self.compile_seconds += time.perf_counter() - started

    def kernel_settings(self, jobs: int, patience: float, scales: Floats) -> Floats:
        settings = self.settings
        return np.concatenate([[jobs, settings.rtol, settings.atol, settings.max_steps, patience], scales])

    def _batches(self, kernel: Kernel, subjects: Ints, seconds_per_row: float) -> list[slice]:
        """Runs of jobs that share a page and fit the kernel's capacity, enough of them to use the threads."""
        rows, outputs = np.cumsum(self.row_counts[subjects]), np.cumsum(self.output_counts[subjects])
        shares = int(np.clip(rows[-1] * seconds_per_row / _WORTH_A_THREAD, 1, self.threads))
        # Smaller batches where each is long anyway, so that no thread waits for another's hard subjects.
        shares *= 4 if shares > 1 and rows[-1] * seconds_per_row > 0.02 else 1
        share = -(-int(rows[-1]) // shares)
        page_ends = np.flatnonzero(np.diff(self._page_of[subjects], append=-1)) + 1
        batches, start = [], 0
        while start < len(subjects):
            before = rows[start - 1] if start else 0
            stop = min(
                start + kernel.jobs,
                page_ends[page_ends.searchsorted(start, side="right")],
                outputs.searchsorted((outputs[start - 1] if start else 0) + kernel.outputs, side="right"),
                max(rows.searchsorted(before + share) + 1, start + 1),
            )
            batches.append(slice(start, start := int(stop)))
        return batches

    def run_with(self, task: Task, fallback: int, subjects: Ints, inputs: Floats, scales: Floats, keep: bool) -> tuple:
        started, kernel = time.perf_counter(), self.kernel(task, fallback)
        executable = executable_for(kernel).result()
        self.compile_seconds += time.perf_counter() - started
        settings, offsets, outputs = self.settings, self.schedule.offsets, self.output_counts[subjects]
        patience = 1.0 if settings.solver == "auto" else np.inf
        page_start = self._page_start[self._page_of[subjects]]
        first, position = offsets[subjects] - page_start, np.cumsum(outputs) - outputs
        header = np.column_stack([first, first + self.row_counts[subjects], position])

        def run_batch(batch: slice) -> tuple[Floats, Any, float]:
            started, count = time.perf_counter(), batch.stop - batch.start
            jobs = np.zeros((kernel.jobs, JOB_HEADER + inputs.shape[1]))
            jobs[:count, :JOB_HEADER], jobs[:count, JOB_HEADER:] = header[batch], inputs[batch]
            jobs[:count, JOB_HEADER - 1] -= position[batch.start]
            options = self.kernel_settings(count, patience, scales)
            results, values = executable(self._pages[self._page_of[subjects[batch.start]]], jobs, options)
            kept = np.asarray(values)[: outputs[batch].sum()] if keep else None
            return np.asarray(results)[:count], kept, time.perf_counter() - started

        batches = self._batches(kernel, subjects, self._seconds_per_row.get((task, fallback), 1e-6))
        if len(batches) > 1 and self.threads > 1:
            done = list(_pool(self.threads).map(run_batch, batches))
        else:
            done = [run_batch(batch) for batch in batches]
        results, values, seconds = zip(*done, strict=True)
        self._seconds_per_row[task, fallback] = sum(seconds) / (self.row_counts[subjects].sum() + 200 * len(done))
        results = np.concatenate(results)
        results[:, 1] += page_start
        return results, np.concatenate(values) if keep else np.zeros((0, 0))

    def run(
        self,
        task: Task,
        subjects: Ints,
        inputs: Floats,
        scales: Floats | None = None,
        *,
        keep_values: bool = False,
        exploring: bool = False,
    ) -> Outcome:
        """A job per entry of `subjects`, which is fastest when sorted and may repeat.

        When `exploring`, a failure is acceptable, so it is no reason to compile another solver.
        """
        scales = np.ones(len(task.lanes.names)) if scales is None else scales
        fallback, outputs = self.fallback[subjects], self.output_counts[subjects]
        if not fallback.any():
            results, values = self.run_with(task, 0, subjects, inputs, scales, keep_values)
            pending = np.zeros(len(subjects), bool)
        else:
            results, pending = np.zeros((len(subjects), result_width(self.program, task))), np.ones(len(subjects), bool)
            values = np.zeros((outputs.sum(), task.row_width(self.program)) if keep_values else (0, 0))
        while True:
            for way in np.unique(fallback[pending]):
                jobs = np.flatnonzero(pending & (fallback == way))
                results[jobs], own = self.run_with(task, way, subjects[jobs], inputs[jobs], scales, keep_values)
                if keep_values:
                    values[
                        np.repeat((np.cumsum(outputs) - outputs)[jobs], outputs[jobs]) + ranks_within(outputs[jobs])
                    ] = own
            status = results[:, 0].astype(int)
            wanted = (status == Status.STIFF) * _IMPLICIT + (status == Status.DEGENERATE) * _NO_FORMULAS
            if exploring and wanted.any():
                wanted &= np.bitwise_or.reduce(self.fallback)
            if not (pending := wanted & ~fallback > 0).any():
                totals = split_totals(task.totals(self.program), results[:, RESULT_HEADER:])
                reached = results[:, 1].astype(int)
                if keep_values and status.any():
                    before = np.r_[0, np.cumsum(self.column("output") != NO_OUTPUT)]
                    solved = np.where(status == 0, outputs, before[reached] - self.schedule.output_offsets[subjects])
                    values[ranks_within(outputs) >= np.repeat(solved, outputs)] = np.nan
                return Outcome(status, reached, totals, values)
            fallback = fallback | wanted
            if not exploring:
                np.bitwise_or.at(self.fallback, subjects, wanted)

    def failures(self, subjects: Ints, status: Ints, row: Ints, ids: np.ndarray | None = None) -> list[str]:
        """Names the subjects and the file's rows at which jobs failed. Jobs with `ids` come from no file."""
        population, lines = self.population, []
        for code in np.unique(status[status != Status.OK]):
            jobs = np.flatnonzero(status == code)
            numbers = population.row_numbers[population.records.source[self.schedule.record[row[jobs]]]]
            places = [f"{population.ids[subjects[job]]} (row {n})" for job, n in zip(jobs, numbers, strict=True)]
            places = list(dict.fromkeys(places if ids is None else ids[jobs].tolist()))
            lines.append(f"ID {listed(places, _FAILURES_SHOWN)}: {ADVICE[Status(code)]}")
        return lines


def unsolved(failures: list[str]) -> SolveError:
    return SolveError("\n  ".join(["the model cannot be evaluated at these parameters:", *failures]))
