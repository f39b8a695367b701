"""pkdsl: a modelling language and compiler for population PK/PD.

Nothing heavy is imported until it is used, so that `pkdsl --help` and `pkdsl check` answer at once.
"""

from pkdsl.api.comparing import compare
from pkdsl.api.fit import Fit, Interrupted, Unsaved
from pkdsl.api.importing import import_mlxtran
from pkdsl.api.library import library
from pkdsl.api.loading import compile, load, load_run
from pkdsl.api.model import Model
from pkdsl.errors import DataError, ModelError, OptionError, PkdslError, SolveError
from pkdsl.version import __version__

__all__ = [
    "DataError",
    "Fit",
    "Interrupted",
    "Model",
    "ModelError",
    "OptionError",
    "PkdslError",
    "SolveError",
    "Unsaved",
    "__version__",
    "compare",
    "compile",
    "import_mlxtran",
    "library",
    "load",
    "load_run",
]
