"""Cluster-select as a tree of merges, on more data than the workers may hold.

One worker and two are compared with one stream of partial_fit over the same chunks.
"""

import argparse
import time

import dask.array as da
import numpy as np
from common import print_table
from dask_out_of_core import get_peak_megabytes, start_local_client

from skshrink import ClusterSelectClassifier
from skshrink.distributed import fit_dask

N_COLUMNS, N_CLASSES, N_CENTERS, CHUNK_ROWS = 50, 10, 40, 100_000


def draw_chunk(chunk, n_rows=CHUNK_ROWS):
    """Draw rows around centers, of which each class has several; the label is last."""
    centers = 0.5 * np.random.default_rng(0).normal(size=(N_CENTERS, N_COLUMNS))
    rng = np.random.default_rng([1, chunk])
    indices = rng.integers(N_CENTERS, size=n_rows)
    rows = rng.normal(size=(n_rows, N_COLUMNS))
    rows += centers[indices]
    return np.c_[rows, indices % N_CLASSES]


def main(n_chunks):
    table = da.map_blocks(
        lambda block_id: draw_chunk(block_id[0]),
        chunks=((CHUNK_ROWS,) * n_chunks, (N_COLUMNS + 1,)),
        meta=np.empty((0, 0)),
    )
    X, y, test = table[:, :-1], table[:, -1].astype(int), draw_chunk(n_chunks, 10_000)
    template, lines = ClusterSelectClassifier(random_state=0), []

    def fit_one_stream():
        model = ClusterSelectClassifier(random_state=0)
        for rows in map(draw_chunk, range(n_chunks)):
            model.partial_fit(rows[:, :-1], rows[:, -1].astype(int))
        return model

    for name, n_workers in [("one stream", 1), ("1 worker", 1), ("2 workers", 2)]:
        with start_local_client(n_workers) as client:
            sample = slice(0, 2 * CHUNK_ROWS, 50)
            fit_dask(template, X[sample], y[sample])  # makes the workers import
            start = time.perf_counter()
            if name == "one stream":
                model = client.submit(fit_one_stream).result()
            else:
                model = fit_dask(template, X, y)
            accuracy = 100 * model.score(test[:, :-1], test[:, -1].astype(int))
            seconds = time.perf_counter() - start
            peak = max(client.run(get_peak_megabytes).values())
        first = lines[0][1] if lines else seconds
        lines.append([name, seconds, first / seconds, accuracy, peak])
    print(f"{X.nbytes / 1e9:.1f} GB in {n_chunks} chunks\n")
    print_table(
        ["job", "seconds", "speed-up", "accuracy", "peak of a worker, MB"],
        [
            [n, f"{s:.1f}", f"{r:.2f}x", f"{a:.1f}", f"{p:.0f}"]
            for n, s, r, a, p in lines
        ],
    )


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--chunks", type=int, default=32)
    main(arguments.parse_args().chunks)
