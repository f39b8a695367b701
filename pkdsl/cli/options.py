"""The arguments and options that several commands share, so that each means the same everywhere."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

ModelFile = Annotated[
    Path, Argument(metavar="MODEL", description="A .pkm file, or a run folder for its model, --set and --data.")
]
ModelOrRun = Annotated[
    Path, Argument(metavar="MODEL|RUN", description="A .pkm file, or a run folder with its estimates.")
]
Run = Annotated[Path, Argument(metavar="RUN", description="A run folder.")]
DataFile = Annotated[Path, Argument(metavar="DATA", description="A table: text, xlsx, Parquet or SAS transport.")]
OptionalData = Annotated[
    Path | None, Argument(metavar="[DATA]", description="A table: text, xlsx, Parquet or SAS transport.")
]

Json = Annotated[bool, Option("--json", description="Print one JSON object.")]
Constants = Annotated[list[str] | None, Option("--set", metavar="NAME=NUMBER", description="Override a @const.")]
DataLines = Annotated[list[str] | None, Option("--data", metavar="LINE", description="Add or replace a line of @data.")]
Params = Annotated[Path | None, Option(description="Parameter values: a JSON file, or a run folder.")]
Fix = Annotated[list[str] | None, Option(metavar="NAME", description="Keep a parameter, or one element, at its start.")]
Seed = Annotated[int, Option(description="Seeds everything random.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", description="A Dask scheduler, to use in place of threads.")]
Overwrite = Annotated[bool, Option("--overwrite", description="Replace the output if it exists.")]
TableOut = Annotated[Path, Option(metavar="FILE", description="The table to write: .csv, .tsv, .parquet or .xlsx.")]


def group(panel: str, **options: tuple[type, str]) -> dict[str, Any]:
    """For `app.command`, from each option's type and help. Their defaults are the Python function's."""
    return {
        # Typer reads this annotation at run time; no type checker can evaluate it.
        name: Annotated[kind | None, Option(description=text, rich_help_panel=panel)]  # ty: ignore[invalid-type-form]
        for name, (kind, text) in options.items()
    }


SOLVING = group(
    "Solving",
    rtol=(float, "The ODE solver's relative tolerance: 1e-6."),
    atol=(float, "Its absolute tolerance: 1e-9."),
    solver=(str, "auto (the default), Tsit5, Dopri5, Dopri8, Kvaerno3, Kvaerno4 or Kvaerno5."),
    max_steps=(int, "Its most steps between two events: 100000."),
    threads=(int, "One per core unless given."),
)
SAEM = group(
    "SAEM",
    annealing=(bool, "Let variances fall only slowly at first, or an RBM's learning rate at the end: yes."),
    variability=(str, "For parameters without a random effect: none (the default) or first-stage."),
)
DESCENT = group(
    "Adam, VI and joint models",
    learning_rate=(float, "At first: 0.03, or 0.01 for an RBM or for VI with a network."),
    batch_size=(
        int,
        "Subjects per step: 32, or up to 64 for an RBM. For VI without states or random effects, rows: 256.",
    ),
    clip=(float, "Adam's largest norm of the gradient: 10."),
)
POSTERIOR = group(
    "NUTS and VI",
    draws=(int, "Kept, per chain: 1000, and more where NUTS needs them."),
    warmup=(int, "NUTS's adapting draws, per chain: 500."),
    target_accept=(float, "Higher takes smaller steps, and removes divergences: 0.85, raised as needed."),
    guide=(str, "VI's family: mean-field, or full-rank (the default without a network)."),
)
_JOINT = "Joint models (RBM)"
TRAINING = group(
    _JOINT,
    epochs=(int, "Passes over the patients: enough for 3000 steps."),
    gibbs_steps=(int, "The k of CD-k: 5."),
    optimiser=(str, "adam (the default) or sgd."),
    momentum=(float, "0.9."),
    weight_decay=(float, "By default, what suits held-out patients."),
    reconstruction=(float, "The weight of the reconstruction error: 0."),
    free_energy=(float, "The weight of the free-energy penalty: 0."),
    adversarial=(float, "The weight of the adversarial term: 0."),
    holdout=(float, "The share of the patients that monitors a first training: 0.2."),
)
HOLDING = group(
    _JOINT,
    given=(list[str], "Variables that keep their values at every visit."),
    redraw=(list[str], "Variables, or cells such as pain[14], whose values are not used."),
)
UNTIL = group(_JOINT, until=(str, "Keep only the values of the visits before this one."))
SCENARIO = group(
    _JOINT,
    scenario=(list[str], 'New values, such as "conc = min(conc, 4)".'),
    plot=(Path, "A picture of the scenario against the unchanged patients."),
)
CHECKING = UNTIL | HOLDING | group(_JOINT, validation=(Path, "Other patients to check, in the place of the run's."))
HISTOGRAMS = group(_JOINT, histograms=(Path, "A picture of the simulated proportions."))
LOSS = group(_JOINT, loss=(str, "pseudo-likelihood (the default) or reconstruction."))
# Of the commands that make many fits.
JOBS = SOLVING | {"cluster": Cluster}
