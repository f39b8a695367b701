"""The one way to run independent jobs: on threads, or on the workers of a Dask cluster."""

import contextlib
import json
import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pkdsl import cache
from pkdsl.errors import OptionError, PkdslError
from pkdsl.runtime import default_threads

_CONNECT_SECONDS = 3


class Job(Protocol):
    """A module-level function of the data that all jobs share and of one job's item. Both must pickle."""

    __name__: str

    def __call__(self, shared: Any, item: Any, /) -> Any: ...


class Failure(NamedTuple):
    message: str


def _attempt(job: Job, shared: Any, item: Any) -> Any:
    import numpy as np

    try:
        with np.errstate(all="ignore"):
            return job(shared, item)
    except Exception as error:  # whatever it was, it must not cost the other jobs
        return Failure(str(error) if isinstance(error, PkdslError) else f"{type(error).__name__}: {error}")


def _check_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except TimeoutError:
        raise OptionError("the cluster has no workers; start some with `dask worker ADDRESS`") from None
    try:
        same = set(client.run(cache.source_digest).values()) == {cache.source_digest()}
    except ImportError, AttributeError:
        same = False
    if not same:
        raise OptionError("the cluster's workers need the same versions of pkdsl and Python as this process")


@contextlib.contextmanager
def connected(cluster: Any) -> Generator[Any]:
    """A Dask client from an address, or the caller's own, which stays open; or None for threads."""
    with contextlib.ExitStack() as stack:
        if isinstance(cluster, str):
            try:
                from distributed import Client
            except ImportError:
                raise OptionError("a cluster needs Dask: install pkdsl with its extra [cluster]") from None
            try:
                cluster = stack.enter_context(Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False))
            except OSError, ValueError:
                raise OptionError(f"no Dask scheduler answers at {cluster}; start one with `dask scheduler`") from None
        if cluster is not None and not hasattr(cluster, "wait_for_workers"):
            raise OptionError("cluster takes a Dask scheduler's address, or a distributed.Client")
        if cluster is not None:
            _check_workers(cluster)
        yield cluster


def _saved_results(path: Path) -> dict[str, Any]:
    results = {}
    with contextlib.suppress(OSError):
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # a line that a kill cut short
                results.update([json.loads(line)])
    return results


@dataclass(frozen=True)
class Workers:
    """With `saved`, each result is kept there as it ends, and a job whose result is there is not run again."""

    client: Any = None
    threads: int | None = None
    progress: Callable[[str], None] | None = None
    saved: Path | None = None

    def as_they_end(self, job: Job, shared: Any, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Each item's position, and its result or its `Failure`."""
        if not items:
            return
        if self.client is None:
            pool = ThreadPoolExecutor(self.threads or default_threads(), thread_name_prefix="pkdsl-job")
            try:
                positions = {pool.submit(_attempt, job, shared, item): i for i, item in enumerate(items)}
                yield from ((positions[future], future.result()) for future in as_completed(positions))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
            return
        import distributed

        # Submitted rather than scattered, so that the scheduler can make it again when a worker dies.
        remote = self.client.submit(pickle.loads, pickle.dumps(shared), pure=False)
        positions = {self.client.submit(_attempt, job, remote, item, pure=False): i for i, item in enumerate(items)}
        try:
            for future in distributed.as_completed(list(positions), loop=self.client.loop):
                if future.cancelled():
                    raise OptionError("the cluster is gone; repeat the command to go on from the finished jobs")
                error = future.exception()
                yield positions[future], future.result() if error is None else Failure(str(error))
        finally:
            with contextlib.suppress(OSError):
                self.client.cancel(list(positions))

    def map(self, job: Job, shared: Any, items: Sequence[Any], label: str) -> list[Any]:
        """Items and results are plain values, as JSON has."""
        keys = [cache.digest(json.dumps([job.__name__, item]).encode()) for item in items]
        results = _saved_results(self.saved) if self.saved else {}
        pending = list({key: item for key, item in zip(keys, items, strict=True) if key not in results}.items())
        for count, (position, result) in enumerate(self.as_they_end(job, shared, [item for _, item in pending]), 1):
            results[key := pending[position][0]] = result
            if self.saved and not isinstance(result, Failure):
                # A full disk costs only the ability to resume.
                with contextlib.suppress(OSError), self.saved.open("a", encoding="utf-8") as file:
                    file.write(f"\n{json.dumps([key, result])}")
            if self.progress:
                self.progress(f"{label}: {len(items) - len(pending) + count} of {len(items)}")
        return [results[key] for key in keys]


@contextlib.contextmanager
def workers_for(
    identity: object, cluster: Any, threads: int | None, progress: Callable[[str], None] | None
) -> Generator[Workers]:
    """Results depend on nothing but `identity` and the items, so a repeated command goes on by itself."""
    saved = cache.folder() / f"jobs-{cache.key_of(identity)}.jsonl"
    with contextlib.suppress(OSError):
        cache.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with connected(cluster) as client:
        yield Workers(client, threads, progress, saved)
    with contextlib.suppress(OSError):
        saved.unlink()
