"""The run folder: open formats only, written whole or not at all."""

import contextlib
import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Any

from pkdsl.errors import OptionError
from pkdsl.files import PathLike, write_whole

FORMAT = 2
RECORD, MODEL, DATA, CHECKPOINT = "run.json", "model.pkm", "data.csv", "checkpoint.json"
POSTERIOR = "posterior.nc"


def require_h5py(operation: str) -> None:
    """Called before any work whose input or output is posterior.nc. `operation` begins the message."""
    try:
        import h5py  # noqa: F401
    except ImportError as error:
        raise OptionError(
            f"{operation} needs h5py, which cannot be imported ({error}). Install pkdsl on Python 3.14, which "
            "includes it, or run `pip install h5py`; on Python 3.15 that needs a C compiler and the HDF5 headers"
        ) from None


def read_text(path: PathLike) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise OptionError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}") from None


def read_json(path: PathLike) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise OptionError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise OptionError(f"{path} must hold a JSON object")
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_whole(path, json.dumps(content, ensure_ascii=False, indent=1, allow_nan=False).encode())


def _checksum(content: bytes) -> str:
    # Version control and editors change line ends, which changes no meaning.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _own_checksum(content: Mapping[str, Any]) -> str:
    return _checksum(json.dumps({key: value for key, value in content.items() if key != "checksum"}).encode())


def write_sealed(path: Path, content: Mapping[str, Any]) -> None:
    write_json(path, {**content, "checksum": _own_checksum(content)})


def read_sealed(path: Path) -> dict[str, Any]:
    """Runs of format 1 have no checksum."""
    content = read_json(path)
    if content.get("checksum", _own_checksum(content)) != _own_checksum(content):
        raise OptionError(f"{path} is damaged, or was edited; give values of your own with --params")
    return content


def write_record(folder: Path, names: Iterable[str], settings: Mapping[str, Any], result: Mapping[str, Any]) -> None:
    """Last of all, with the checksums of those of these files that are there."""
    files = {name: _checksum((folder / name).read_bytes()) for name in sorted(names) if (folder / name).exists()}
    write_sealed(folder / RECORD, {"format": FORMAT, "settings": settings, "result": result, "files": files})


def intact(folder: Path, record: Mapping[str, Any], name: str) -> Path:
    """One of a run's files, if it is still the one that the record describes."""
    try:
        if name in (files := record.get("files", {})) and _checksum((folder / name).read_bytes()) != files[name]:
            raise OptionError(f"{folder / name} is damaged, or was changed after the fit; restore it, or fit again")
    except OSError as error:
        raise OptionError(f"cannot read {folder / name}: {error.strerror}") from None
    return folder / name


def _recover(folder: Path) -> None:
    """A kill between the two renames of `replacing` leaves the old run under a hidden name."""
    for old in () if folder.exists() else folder.parent.glob(f".{glob.escape(folder.name)}.*.old"):
        # Without its draft, it was replaced, and its successor was then deleted on purpose.
        if old.with_suffix(".partial").exists():
            with contextlib.suppress(OSError):
                old.rename(folder)


def read_record(folder: Path) -> dict[str, Any]:
    _recover(folder)
    if not (folder / RECORD).is_file():
        state = (
            "holds an unfinished fit; repeat its command with --resume"
            if is_unfinished(folder)
            else "is not a run folder"
        )
        raise OptionError(f"{folder} {state}")
    if isinstance(version := read_json(folder / RECORD).get("format"), int) and version > FORMAT:
        raise OptionError(f"{folder} has format {version}, from a newer pkdsl; this one reads up to {FORMAT}")
    match record := read_sealed(folder / RECORD):
        case {"format": int(), "result": {"estimates": dict()}, "settings": {"constants": dict(), "data": list()}} if (
            version == 1 or "checksum" in record
        ):
            return record
    raise OptionError(f"{folder / RECORD} is damaged")


def _visible(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir() if not entry.name.startswith(".")}


def is_unfinished(folder: Path) -> bool:
    return folder.is_dir() and _visible(folder) == {CHECKPOINT}


def check_destination(folder: Path, overwrite: bool, resume: bool = False) -> None:
    """Called before a fit too, so that its work is not lost to a bad path."""
    _recover(folder)
    if not folder.exists():
        parent = next(parent for parent in folder.absolute().parents if parent.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise OptionError(f"cannot create {folder}: {parent} is not a folder that can be written")
    elif folder.is_dir() and Path.cwd().is_relative_to(folder.resolve()):
        raise OptionError(f"{folder} holds the working directory; give the run a folder of its own")
    elif is_unfinished(folder):
        if not (overwrite or resume):
            raise OptionError(f"{folder} holds an unfinished fit; use --resume to go on, or --overwrite to start again")
    elif not folder.is_dir() or (any(folder.iterdir()) and not (folder / RECORD).is_file()):
        raise OptionError(f"{folder} exists and is not a run folder, so it is never replaced")
    elif any(folder.iterdir()) and resume:
        raise OptionError(f"{folder} holds a finished fit; to go on from it, use --params {folder} and another --out")
    elif any(folder.iterdir()) and not overwrite:
        raise OptionError(f"{folder} exists; use --overwrite to replace it, or choose another name")


@contextlib.contextmanager
def replacing(folder: Path, own_files: set[str]) -> Generator[Path]:
    """Gives a draft folder that then takes `folder`'s place. Files that the user added to the old one are kept."""
    folder = folder.resolve()
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.partial")
    old = draft.with_suffix(".old")
    try:
        draft.mkdir(parents=True)
        if folder.exists():
            own = own_files | {CHECKPOINT}
            shutil.copytree(
                folder, draft, symlinks=True, dirs_exist_ok=True, ignore=lambda at, _: own if Path(at) == folder else ()
            )
        yield draft
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise OptionError(f"cannot write {folder}: {error.strerror or error}") from None
    finally:
        _recover(folder)
        shutil.rmtree(draft, ignore_errors=True)
