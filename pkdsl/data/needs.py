"""What a model asks of a table."""

from pkdsl.language.dependencies import reached
from pkdsl.language.model import Apply, CheckedModel, Expr, Number, Ref

_ZERO_AT_ZERO = {"add", "sub", "neg", "min", "max", "abs", "sqrt", "expm1", "log1p", "sin", "tan", "atan", "tanh"}


def uses(model: CheckedModel) -> set[str]:
    """Every name that the model reads, with the built-in ones."""
    exprs = [assignment.value for assignment in model.assignments]
    exprs += [state.derivative for state in model.states]
    for output in model.outputs:
        distribution = output.distribution
        exprs += [*distribution.args, *(distribution.censored or ()), *(distribution.truncated or ())]
    return reached(model, exprs)


def rests_until_dosed(model: CheckedModel) -> bool:
    """Whether there are states, and they plainly stay at 0 without a dose."""
    zeros: set[str] = set()

    def is_zero(expr: Expr) -> bool:
        match expr:
            case Number(value):
                return value == 0
            case Ref(name):
                return name in zeros
            case Apply("mul", factors):
                return any(map(is_zero, factors))
            case Apply("div" | "pow", (first, _)):
                return is_zero(first)
            case Apply("ifelse" | "pick", (_, *choices)):
                return all(map(is_zero, choices))
            case Apply(op, args):
                return op in _ZERO_AT_ZERO and all(map(is_zero, args))
            case _:
                return False

    zeros.update(state.name for state in model.states)
    for assignment in model.assignments:
        if is_zero(assignment.value):
            zeros.add(assignment.name)
    return bool(model.states) and all(is_zero(s.initial) and is_zero(s.derivative) for s in model.states)
