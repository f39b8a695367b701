"""The models that ship with pkdsl as starting points. Each file's first line describes it."""

import shlex
from importlib import resources
from pathlib import Path
from typing import Any

from pkdsl.api.model import Model
from pkdsl.api.results import check_file
from pkdsl.errors import OptionError
from pkdsl.files import PathLike, write_whole
from pkdsl.language.diagnostics import did_you_mean

_SUFFIX = ".pkm"


def _texts() -> dict[str, str]:
    # Importing the folder as a package would put it in the place of the function `pkdsl.library`.
    files = sorted((resources.files("pkdsl") / "library").iterdir(), key=lambda file: file.name)
    return {f.name.removesuffix(_SUFFIX): f.read_text(encoding="utf-8") for f in files if f.name.endswith(_SUFFIX)}


def library(name: str | None = None, *, out: PathLike | None = None, overwrite: bool = False) -> Any:
    """Each library model's name and description, or the model of that name, whose text `out` gets."""
    texts = _texts()
    if name is None:
        if out is not None:
            raise OptionError("name the model to copy; `pkdsl library` lists them")
        return {name: text.partition("\n")[0].removeprefix("# ") for name, text in texts.items()}
    if not isinstance(name, str) or name not in texts:
        advice = did_you_mean(str(name), list(texts), "`pkdsl library` lists them")
        raise OptionError(f"the library has no model '{name}'{advice}")
    if out is None:
        return Model(texts[name], name + _SUFFIX, None, ())
    check_file(out, [_SUFFIX], overwrite)
    # The comment on how to simulate it names the file.
    text = texts[name].replace(name + _SUFFIX, shlex.quote(Path(out).name))
    model = Model(text, str(out), None, ())
    write_whole(out, text.encode())
    return model
