"""Against a real scheduler, with two worker processes on loopback."""

import os
import signal
import socket
from pathlib import Path

import pandas as pd
import pytest

import pkdsl

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL, DATA = pkdsl.load(EXAMPLES / "phenobarbital.pkm"), EXAMPLES / "phenobarbital.csv"


@pytest.fixture(scope="module")
def client():
    addresses = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(DATA)


def killing_a_worker(client, at):
    victim, seen = next(iter(client.run(os.getpid).values())), []

    def progress(line):
        seen.append(line)
        if len(seen) == at:
            os.kill(victim, signal.SIGKILL)

    return progress, seen


def test_starts_and_searches_equal_those_on_threads(client):
    address = client.scheduler.address
    assert MODEL.fit(DATA, starts=3, cluster=address).starts == MODEL.fit(DATA, starts=3).starts
    here, there = (MODEL.covsearch(DATA, parameters="CL", covariates="APGR", cluster=own) for own in (None, client))
    assert here.steps == there.steps


def test_one_fit_spread_over_the_workers_equals_the_local_one(client, fit):
    spread = MODEL.fit(DATA, cluster=client)
    pd.testing.assert_frame_equal(spread.parameters, fit.parameters, rtol=1e-6)
    pd.testing.assert_frame_equal(spread.table, fit.table, rtol=1e-6)


@pytest.mark.slow
def test_killing_a_worker_midway_loses_nothing(client, fit):
    progress, seen = killing_a_worker(client, 5)
    there = fit.bootstrap(40, cluster=client, progress=progress)
    assert len(seen) == 40
    pd.testing.assert_frame_equal(there.table, fit.bootstrap(40).table, check_exact=True)


def test_a_spread_fit_outlives_a_worker(client, fit):
    client.wait_for_workers(2, timeout=60)
    progress, seen = killing_a_worker(client, 3)
    assert MODEL.fit(DATA, cluster=client, progress=progress).ofv == pytest.approx(fit.ofv, abs=1e-6)
    assert len(seen) > 3


def test_an_address_where_nothing_listens_is_named(fit):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(pkdsl.OptionError, match="no Dask scheduler answers at"):
            fit.bootstrap(cluster=f"127.0.0.1:{silent.getsockname()[1]}")
