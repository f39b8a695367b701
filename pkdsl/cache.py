"""The compile cache, in memory and in the user's private cache folder. A damaged or stale entry is a miss."""

import contextlib
import hashlib
import os
import pickle
import sys
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from pkdsl.errors import OptionError
from pkdsl.files import write_whole

_CHECKSUM_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("PKDSL_CACHE_DIR") or platformdirs.user_cache_dir("pkdsl"))


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


@cache
def source_digest() -> str:
    """Of pkdsl's own code, since a version number misses an edited checkout."""
    return digest(sys.version.encode(), *map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))


def key_of(*parts: object) -> str:
    return digest(repr((source_digest(), parts)).encode())


def _is_private(status: os.stat_result) -> bool:
    # Entries are pickles and machine code, so one that someone else could have written must not be loaded.
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def read(key: str) -> Any | None:
    try:
        with (folder() / key).open("rb") as file:
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
            intact = checksum == hashlib.sha256(key.encode() + payload).digest()
            return pickle.loads(payload) if intact and _is_private(os.fstat(file.fileno())) else None
    except OSError:
        return None


def write(key: str, value: Any) -> None:
    """A full or read-only disk costs only the next run's compiling."""
    payload = pickle.dumps(value)
    with contextlib.suppress(OSError, OptionError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(folder() / key, hashlib.sha256(key.encode() + payload).digest() + payload, 0o600)
