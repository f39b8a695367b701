"""A Monolix model or project as a pkdsl model."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pkdsl.api import runs
from pkdsl.api.model import Model
from pkdsl.api.results import check_file
from pkdsl.files import PathLike, write_whole

if TYPE_CHECKING:
    from pkdsl.mlxtran import Translation


def import_mlxtran(path: PathLike) -> Model:
    """Translates a structural model, a `.mlxtran` project or a `lib:` name. The model's `text` is the `.pkm`.

    Where Monolix may give other numbers, a Python warning and a comment in the text say so.
    """
    translation = _translate(path)
    for warning in translation.warnings:
        warnings.warn(warning, stacklevel=2)
    return Model(translation.text, f"<{path}>", None, ())


def write_import(path: PathLike, out: Path, overwrite: bool) -> dict[str, Any]:
    """Writes the translation, and returns what `check` says of it, with the table that a project names."""
    translation = _translate(path)
    summary = Model(translation.text, str(out), None, ()).check()
    check_file(out, None, overwrite)
    write_whole(out, translation.text.encode())
    return summary | {
        "out": str(out),
        "data_file": translation.data_file and str(translation.data_file),
        "warnings": [*translation.warnings, *summary["warnings"]],
    }


def _translate(path: PathLike) -> Translation:
    from pkdsl.data.names import ROLES, spellings
    from pkdsl.mlxtran import Conventions, translate

    def roles_of(header: str) -> list[str]:
        return [role for role, others in ROLES.items() if spellings(header) & {role, *others}]

    return translate(os.fspath(path), runs.read_text, Conventions(tuple(ROLES), roles_of))
