"""Doses under way: those that wait out a lag, run as infusions or pass through transit compartments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import lax
from jax import numpy as jnp

from pkdsl.compiler.program import Dosing, Program
from pkdsl.data.population import MODELLED_DURATION, MODELLED_RATE
from pkdsl.engine.algebra import at, put, repeat, select
from pkdsl.engine.lanes import Lanes
from pkdsl.engine.rows import Row
from pkdsl.engine.scope import Scope
from pkdsl.engine.status import Status, fail_if
from pkdsl.stats.functions import exp, log, loggamma, sqrt
from pkdsl.stats.jets import Value, add, multiply, reciprocal, value_of, where

MOST_UNDER_WAY = 128
SAME_TIME = 1e-11  # relative: times that agree to this are one time
_STANDARD_DEVIATIONS_PER_STEP = 2.0


class Dose(NamedTuple):
    amount: Value  # after bioavailability
    lag: Value
    rate: Value  # 0 for a bolus
    duration: Value
    transit: tuple[Value, Value] | None  # the shape and rate of the gamma density of its arrival

    @property
    def valid(self) -> Any:
        amount, lag, rate, duration = (value_of(part) for part in self[:4])
        return (amount >= 0) & (lag >= 0) & (rate >= 0) & (duration >= 0) & jnp.isfinite(amount + lag + duration)


def dose_of(dosing: Dosing, scope: Scope, row: Row) -> Dose:
    """What the row gives to one state, with the controls evaluated on that row."""
    scope = scope.bind(row.own_values()).hoist(dosing.names)
    amount = row["amount", dosing.state]
    if dosing.bioavailability:
        amount = multiply(amount, scope[dosing.bioavailability])
    lag = scope[dosing.lag] if dosing.lag else 0.0
    if dosing.transit:
        shape = add(scope[dosing.transit[0]], 1.0)
        rate = multiply(shape, reciprocal(scope[dosing.transit[1]]))
        # By then less than 1e-16 of the dose is still to come.
        over = (value_of(shape) + 9.0 * sqrt(value_of(shape)) + 37.0) / value_of(rate)
        return Dose(amount, lag, 0.0, over, (shape, rate))
    if dosing.state not in row.program.features.infused:
        return Dose(amount, lag, 0.0, 0.0, None)
    code = row["rate", dosing.state]
    rate = where(code == MODELLED_RATE, scope[dosing.rate], code) if dosing.rate else code
    duration = where(code == 0, 0.0, multiply(amount, reciprocal(rate)))
    if dosing.duration:
        modelled, given = code == MODELLED_DURATION, scope[dosing.duration]
        duration = where(modelled, given, duration)
        rate = where(modelled, where(value_of(given) == 0, 0.0, multiply(amount, reciprocal(given))), rate)
    return Dose(amount, lag, rate, duration, None)


class Entry(NamedTuple):
    due: Any
    row: Any
    target: Any  # position in the program's dosing
    given: Any  # the time of the dose: its row's, or an earlier one of a steady state
    running: Any  # 1 once it has started, when `due` is its end


class Queue(NamedTuple):
    entries: Any
    size: Any
    inflow: dict[str, Value]  # by infused state
    running: dict[str, Any]  # how many infusions make that up


@dataclass(frozen=True)
class Doses:
    program: Program
    lanes: Lanes
    scope: Scope
    table: Any
    loop: Callable[..., Any]

    @property
    def queued(self) -> bool:
        """Without any of these, each dose acts at once and the walk needs no queue."""
        delayed = any(dosing.lag or dosing.transit for dosing in self.program.dosing)
        return delayed or bool(self.program.features.infused)

    def empty(self) -> Queue | None:
        if not self.queued:
            return None
        infused = self.program.features.infused
        entries = jnp.zeros((MOST_UNDER_WAY + 1, len(Entry._fields)))
        return Queue(entries, 0, dict.fromkeys(infused, self.lanes.lift(0.0)), dict.fromkeys(infused, 0))

    def _pour(self, queue: Queue, state: str, rate: Value, change: Any) -> Queue:
        if state not in queue.inflow:
            return queue
        running = queue.running[state] + change
        poured = add(queue.inflow[state], where(change != 0, multiply(rate, change.astype(float)), 0.0))
        # Exactly 0 at the end: what rounding leaves would set a floor under the washout.
        inflow = where(running > 0, poured, 0.0)
        return queue._replace(inflow=queue.inflow | {state: inflow}, running=queue.running | {state: running})

    def give(self, row: Row, amounts: dict, queue: Queue | None, status: Any) -> tuple[dict, Queue | None, Any]:
        """Acts on a row's dose."""
        for target, dosing in enumerate(self.program.dosing):
            dose, given = dose_of(dosing, self.scope, row), row["amount", dosing.state] > 0
            status = fail_if(status, given & ~dose.valid, Status.BAD_DOSE)
            if queue is None:
                amounts = amounts | {dosing.state: add(amounts[dosing.state], where(given, dose.amount, 0.0))}
            else:
                entry = Entry(row["time"] + value_of(dose.lag), row.index, target, row["time"], 0.0)
                queue, status = _push_entry(queue, entry, given & dose.valid, status)
        return amounts, queue, status

    def enqueue_earlier_doses(self, row: Row, now: Any, queue: Queue, status: Any) -> tuple[Queue, Any]:
        """Enqueue the doses at whole intervals before `row` that are still waiting or running at the time `now`."""
        interval = row["interval"]
        slack = SAME_TIME * jnp.maximum(jnp.abs(now), interval)
        # If a lag depends on time, a dose can be pending although a later one has ended.
        min_count = 0 if self.program.dynamics.frequencies == () else MOST_UNDER_WAY

        def push_previous(target: int, dosing: Dosing, state: tuple) -> tuple:
            _, count, queue, status = state
            time = row["time"] - count * interval
            dose = dose_of(dosing, self.scope, row.move_to(time))
            start = time + value_of(dose.lag)
            end = start + value_of(dose.duration)
            is_pending, is_running = dose.valid & (end >= now - slack), start < now - slack
            entry = Entry(jnp.where(is_running, end, start), row.index, target, time, is_running)
            queue, status = _push_entry(queue, entry, is_pending, status)
            queue = self._pour(queue, dosing.state, dose.rate, (is_pending & is_running).astype(int))
            return is_pending | (count < min_count), count + 1.0, queue, status

        for target, dosing in enumerate(self.program.dosing):
            state = (row["amount", dosing.state] > 0, 1.0, queue, status)
            *_, queue, status = self.loop(lambda s: s[0] & (s[-1] == 0), partial(push_previous, target, dosing), state)
        return queue, status

    def switch_constant_infusion(self, row: Row, queue: Queue, change: Any) -> Queue:
        """Start (`change` 1) or stop (-1) the infusion of a steady-state row that has a rate and no amount."""
        for dosing in self.program.dosing:
            if dosing.state in queue.inflow:
                is_constant = (row["amount", dosing.state] == 0) & (row["rate", dosing.state] != 0)
                rate = dose_of(dosing, self.scope, row).rate
                queue = self._pour(queue, dosing.state, rate, is_constant.astype(int) * change)
        return queue

    def earliest(self, queue: Queue) -> tuple[Any, Any]:
        """The next entry's position and time."""

        def compare(position: Any, best: tuple) -> tuple:
            due = at(queue.entries, position)[0]
            return select(due < best[1], (position, due), best)

        return repeat(self.loop, queue.size, compare, (0, np.inf))

    def _look_up(self, queue: Queue, position: Any) -> tuple[Entry, list[Dose]]:
        entry = Entry(*at(queue.entries, position))
        row = Row(self.program, self.table, entry.row.astype(int))
        if self.program.features.steady:
            row = row.move_to(entry.given)
        return entry, [dose_of(dosing, self.scope, row) for dosing in self.program.dosing]

    def time_of(self, queue: Queue, position: Any) -> Value:
        """An entry's time with its derivatives."""
        entry, doses = self._look_up(queue, position)
        delay = 0.0
        for target, dose in enumerate(doses):
            delay = where(entry.target == target, add(dose.lag, where(entry.running > 0, dose.duration, 0.0)), delay)
        return add(delay, entry.given)

    def fire(self, queue: Queue, position: Any, firing: Any, amounts: dict) -> tuple[Queue, dict]:
        """A bolus arrives, or an infusion or a transit starts or ends."""
        entry, doses = self._look_up(queue, position)
        duration = 0.0
        for target, (dosing, dose) in enumerate(zip(self.program.dosing, doses, strict=True)):
            mine, lasting = firing & (entry.target == target), value_of(dose.duration) > 0
            duration = jnp.where(mine, value_of(dose.duration), duration)
            bolus = where(mine & jnp.logical_not(lasting), dose.amount, 0.0)
            amounts = amounts | {dosing.state: add(amounts[dosing.state], bolus)}
            change = jnp.where(mine & lasting, jnp.where(entry.running > 0, -1, 1), 0)
            queue = self._pour(queue, dosing.state, dose.rate, change)
        over = firing & ((entry.running > 0) | (duration == 0))
        started = jnp.array(entry._replace(due=entry.due + duration, running=jnp.where(firing, 1.0, entry.running)))
        replacement = jnp.where(over, at(queue.entries, queue.size - 1), started)
        return queue._replace(entries=put(queue.entries, position, replacement), size=queue.size - over), amounts

    def in_transit(self, queue: Queue, time: Value) -> dict[str, Value]:
        """The rate at which all the doses in transit reach each state."""
        targets = [(target, dosing.state) for target, dosing in enumerate(self.program.dosing) if dosing.transit]

        def include(position: Any, rates: dict) -> dict:
            entry, doses = self._look_up(queue, position)
            for target, state in targets:
                dose = doses[target]
                assert dose.transit
                shape, rate = dose.transit
                age = multiply(rate, time - dose.lag - entry.given)
                density = multiply(rate, exp((shape - 1.0) * log(age) - age - loggamma(shape)))
                arriving = (entry.target == target) & (entry.running > 0) & (value_of(age) > 0)
                rates = rates | {state: add(rates[state], where(arriving, multiply(dose.amount, density), 0.0))}
            return rates

        zeros = {state: self.lanes.lift(0.0) for _, state in targets}
        return repeat(self.loop, queue.size, include, zeros) if targets else {}

    def compute_transit_step_limit(self, queue: Queue) -> Any:
        """Return a step size that resolves the narrowest gamma density among the doses in transit."""

        def include(position: Any, limit: Any) -> Any:
            entry, doses = self._look_up(queue, position)
            for target, dose in enumerate(doses):
                if dose.transit:
                    shape, rate = map(value_of, dose.transit)
                    width = _STANDARD_DEVIATIONS_PER_STEP * sqrt(shape) / rate
                    limit = jnp.where((entry.target == target) & (entry.running > 0), jnp.minimum(limit, width), limit)
            return limit

        return lax.stop_gradient(repeat(self.loop, queue.size, include, np.inf))


def _push_entry(queue: Queue, entry: Entry, condition: Any, status: Any) -> tuple[Queue, Any]:
    """Append `entry` if `condition` holds. The last slot is spare, so that the write needs no branch."""
    status = fail_if(status, condition & (queue.size >= MOST_UNDER_WAY), Status.TOO_MANY_DOSES)
    entries = put(queue.entries, queue.size, jnp.array(entry, float))
    return queue._replace(entries=entries, size=queue.size + condition), status
