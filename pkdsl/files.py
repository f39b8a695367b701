"""The one way to write a file: whole, or not at all."""

import contextlib
import os
import uuid
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO

from pkdsl.errors import OptionError

type PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def writing(path: PathLike, mode: int = 0o666) -> Generator[BinaryIO]:
    """A draft, which then replaces any file of that name."""
    draft = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OptionError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_whole(path: PathLike, content: bytes, mode: int = 0o666) -> None:
    with writing(path, mode) as file:
        file.write(content)
