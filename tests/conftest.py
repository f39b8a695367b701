import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# One empty cache for the run, which its workers inherit. The user's own is never touched.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="pkdsl-cache-")
    os.environ["PKDSL_CACHE_DIR"] = _cache.name

# As in the command line: OpenBLAS's idle threads spin, which slows the other workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def reference():
    """Other tools' data and results, which their licences keep out of this repository."""
    directory = SHARED_DIRECTORY / "reference"
    if not directory.is_dir():
        pytest.skip("the reference data are not in ../shared/reference")
    return directory


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="session")
def h5py():
    return pytest.importorskip("h5py", reason="posterior.nc needs h5py, which has no wheel for Python 3.15")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where ../shared exists, a skipped reference test fails, so that missing data cannot hide a regression."""
    report = yield
    if report.skipped and "reference" in item.fixturenames and SHARED_DIRECTORY.exists():
        report.outcome = "failed"
        report.longrepr = f"{SHARED_DIRECTORY} exists, so this reference test must not skip: {report.longrepr}"
    return report


def pytest_collection_modifyitems(items):
    """The manual's examples are the longest tests. Run last, they would leave the other workers idle."""
    items.sort(key=lambda item: item.path.name != "test_manual.py")
