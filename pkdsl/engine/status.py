"""Inside compiled code a failure is a value. These are the values, and what to tell the user."""

from enum import IntEnum
from typing import Any

from jax import numpy as jnp


class Status(IntEnum):
    OK = 0
    STIFF = 1
    DEGENERATE = 2
    TOO_MANY_STEPS = 3
    STATES_NOT_FINITE = 4
    BAD_DOSE = 5
    TOO_MANY_DOSES = 6
    NO_STEADY_STATE = 7
    DENSITY_NOT_FINITE = 8
    STEADY_STATE_NOT_PERIODIC = 9
    STEADY_STATE_TIME_DEPENDENT = 10


ADVICE = {
    Status.STIFF: "the equations are stiff; leave --solver at auto, or use Kvaerno5",
    Status.DEGENERATE: "two rates of the linear system coincide, so its closed form does not hold",
    Status.TOO_MANY_STEPS: "the ODE solver ran out of steps; look for a test in @dynamics that flips back and "
    "forth for ever, or raise --max-steps",
    Status.STATES_NOT_FINITE: "a state became infinite or undefined; look for a division by 0, or a power, root or "
    "logarithm of a negative number",
    Status.BAD_DOSE: "a dose's lag, bioavailability, rate, duration or transit time is negative or undefined",
    Status.TOO_MANY_DOSES: "too many doses are waiting or running at once; is a lag or a duration in the wrong unit?",
    Status.NO_STEADY_STATE: "the dosing has no steady state: a state grows without bound, as when the input "
    "exceeds a saturable elimination's maximum",
    Status.STEADY_STATE_NOT_PERIODIC: "no steady state was found: the states did not converge to a cycle with the "
    "period of the doses, as when they oscillate by themselves; give the doses with ADDL instead of SS",
    Status.STEADY_STATE_TIME_DEPENDENT: "no steady state was found: the equations depend on t, and the states became "
    "undefined or did not converge as the doses were extended into the past; give the doses with ADDL instead of SS",
    Status.DENSITY_NOT_FINITE: "the observation has probability 0 or an undefined one",
}


def fail_if(status: Any, condition: Any, failure: Status) -> Any:
    """The first failure is the one that counts."""
    return jnp.where((status == 0) & condition, int(failure), status)
