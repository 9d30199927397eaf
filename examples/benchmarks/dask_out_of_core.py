"""Fit on more data than the workers may hold, on a cluster of local processes."""

import pickle
import resource
import time
from contextlib import contextmanager

import dask.array as da
from common import print_table
from distributed import Client, LocalCluster

from skshrink import OnlineDiscriminantAnalysis, OnlineShrinkageCovariance
from skshrink.distributed import fit_dask

SHAPE, CHUNK_ROWS, LIMIT = (8_000_000, 100), 50_000, "600MB"


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


@contextmanager
def start_local_client(n_workers):
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=LIMIT,
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def main(client):
    rng = da.random.default_rng(0)
    X = rng.random(SHAPE, chunks=(CHUNK_ROWS, -1))
    y = rng.integers(0, 10, SHAPE[0], chunks=CHUNK_ROWS)
    jobs = {
        "X.sum(), which only makes the rows": lambda: X.sum().compute(),
        "covariance": lambda: fit_dask(OnlineShrinkageCovariance(), X),
        "discriminant, 10 classes": lambda: fit_dask(
            OnlineDiscriminantAnalysis(), X, y
        ),
    }
    fit_dask(OnlineShrinkageCovariance(), X[: 4 * CHUNK_ROWS])  # workers import
    table = []
    for name, job in jobs.items():
        start = time.perf_counter()
        size = len(pickle.dumps(job())) / 1e3
        seconds = time.perf_counter() - start
        peak = max(client.run(get_peak_megabytes).values())
        table.append([name, f"{seconds:.1f}", f"{peak:.0f}", f"{size:.0f}"])
    print(f"{X.nbytes / 1e9:.1f} GB in {X.npartitions} chunks; 2 workers of {LIMIT}\n")
    print_table(["job", "seconds", "peak of a worker, MB", "result, kB"], table)


if __name__ == "__main__":
    with start_local_client(2) as client:
        main(client)
