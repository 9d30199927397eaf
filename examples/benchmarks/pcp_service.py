"""Measure PCPClassifier on missing values, sentinels, unknown rows and raw text."""

import pickle
import time

import numpy as np
from common import batches, class_order, load, load_table, parser, print_table, read
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import roc_auc_score

from skshrink import PCPClassifier, make_stream_pipeline


def learn_stream(X, y, at_a_time=10**6, model=None):
    model = model or PCPClassifier(random_state=0)
    for batch in batches(X, y, class_order(y, 0, at_a_time)):
        model.partial_fit(*batch)
    return model


def replace_cells(rows, fraction, value):
    cells = np.random.default_rng(len(rows)).random(rows.shape) < fraction
    return np.where(cells, value, rows)


def report_cells(data_directory):
    table = []
    for name in ("letter", "segment", "mnist"):
        X, y, X_test, y_test = (load_table if name == "segment" else load)(
            name, data_directory
        )
        incomplete = [replace_cells(rows, 0.2, np.nan) for rows in (X, X_test)]
        medians = np.nanmedian(incomplete[0], axis=0)
        imputed = [np.where(np.isnan(rows), medians, rows) for rows in incomplete]
        sentinels = [replace_cells(rows, 0.001, -99_999) for rows in (X, X_test)]
        table.append([name])
        for train, test in ((X, X_test), incomplete, imputed, sentinels):
            model = learn_stream(train, y)
            scores = (model.score(test, y_test, task=task) for task in (None, 0))
            table[-1].append(" / ".join(f"{100 * score:.1f}" for score in scores))
    print_table(["data", "clean", "20% missing", "those imputed", "sentinels"], table)


def report_intents(data_directory):
    arrays = read("clinc150", data_directory)
    X, y, X_test, y_test = load("clinc150", data_directory, raw=True)
    model = learn_stream(X, y, 2)
    scores = model.score_samples(np.r_[X_test, arrays["X_unknown"].astype(X.dtype)])
    auc = roc_auc_score(np.arange(len(scores)) < len(X_test), scores)
    rejected = np.mean(model.typicality(X_test) < 0.05)
    table = [
        ["AUC of score_samples for unknown messages", f"{auc:.3f}"],
        ["test rows with a typicality below 0.05", f"{100 * rejected:.1f}%"],
    ]

    kept = np.concatenate(
        [
            np.flatnonzero(y == label)[: 5 if label % 10 == 0 else None]
            for label in range(150)
        ]
    )
    model, rare = learn_stream(X[kept], y[kept], 2), y_test % 10 == 0
    for weight in (None, "balanced"):
        is_correct = model.set_params(class_weight=weight).predict(X_test) == y_test
        on_rare, on_all = 100 * is_correct[rare].mean(), 100 * is_correct.mean()
        cell = f"{on_rare:.1f} on those, {on_all:.1f} on all"
        table.append([f"15 classes of five rows, class_weight={weight}", cell])

    start = time.process_time()
    model = make_stream_pipeline(HashingVectorizer(), PCPClassifier(random_state=0))
    accuracy = learn_stream(arrays["text_train"], y, 2, model).score(
        arrays["text_test"], y_test
    )
    seconds, size = time.process_time() - start, len(pickle.dumps(model))
    cell = f"{100 * accuracy:.1f}, in {size / 1e6:.0f} MB and {seconds:.0f} s of CPU"
    table.append(["the messages, through HashingVectorizer()", cell])
    print_table(["clinc150, two classes at a time", "result"], table)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("table", choices=["cells", "intents"])
    options = arguments.parse_args()
    (report_cells if options.table == "cells" else report_intents)(options.data)
