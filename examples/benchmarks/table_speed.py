"""What TableEncoder and StreamPipeline cost, by the row and by the chunk."""

import numpy as np
import pandas as pd
from common import best_time, parser, print_table
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skshrink import OnlineDiscriminantAnalysis, make_stream_pipeline
from skshrink.preprocessing import TableEncoder


def measure_microseconds(job, n_rows=1):
    n_calls = max(min(300, 30_000 // n_rows), 1)
    return 1e6 * best_time(lambda: [job() for _ in range(n_calls)]) / n_calls


def time_encoding(table):
    text = make_column_selector(dtype_exclude="number")
    by_hand = make_column_transformer(
        (OneHotEncoder(sparse_output=False), text), remainder="passthrough"
    )
    encoders = TableEncoder().fit(table), by_hand.fit(table)
    lines = []
    for n_rows in (1, 200, 2000, 100_000):
        rows = table.sample(n_rows, replace=True, random_state=0)
        jobs = [lambda e=e, rows=rows: e.transform(rows) for e in encoders]
        jobs.append(lambda rows=rows: pd.get_dummies(rows).to_numpy(float))
        times = [measure_microseconds(job, n_rows) for job in jobs]
        lines.append([f"{n_rows:,}", *(f"{time:,.0f}" for time in times)])
    print_table(["rows", "TableEncoder", "ColumnTransformer", "get_dummies"], lines)


def time_single_rows(table, y):
    table = table.dropna()
    row, label = table[:1], np.asarray(y[table.index])[:1]
    model = make_stream_pipeline(TableEncoder(), OnlineDiscriminantAnalysis())
    encoder, final = model.fit(table, y[table.index])
    plain = make_pipeline(encoder, final)
    jobs = {
        "predict, the steps by hand": lambda: final.predict(encoder.transform(row)),
        "predict, StreamPipeline": lambda: model.predict(row),
        "predict, Pipeline": lambda: plain.predict(row),
        "partial_fit, the steps by hand": lambda: final.partial_fit(
            encoder.partial_fit_transform(row), label
        ),
        "partial_fit, StreamPipeline": lambda: model.partial_fit(row, label),
    }
    lines = [[name, f"{measure_microseconds(job):.0f}"] for name, job in jobs.items()]
    print_table(["one row", "microseconds"], lines)


if __name__ == "__main__":
    credit = pd.read_csv(parser(__doc__).parse_args().data / "tables/credit.csv.gz")
    target = credit.pop("target")
    time_encoding(credit)
    time_single_rows(credit, target)
