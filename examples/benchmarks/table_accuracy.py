"""Raw tables through TableEncoder, against tables that were encoded beforehand.

Classes arrive one after another, in batches of 200. "Encoded" is pandas.get_dummies on
the whole table, with the training rows' medians for missing values.
"""

import numpy as np
from common import TABLES, class_order, load_table, parser, print_table

from skshrink import (
    ClusterSelectClassifier,
    OnlineDiscriminantAnalysis,
    TableEncoder,
    make_stream_pipeline,
)

BATCH_ROWS = 200
CLASSIFIERS = {
    "cluster-select": lambda seed: ClusterSelectClassifier(random_state=seed),
    "discriminant": lambda seed: OnlineDiscriminantAnalysis(),
}


def compute_accuracy(model, data, seed):
    X, y = data.X_train, data.y_train
    order = class_order(y, seed, at_a_time=1)
    for start in range(0, len(y), BATCH_ROWS):
        rows = order[start : start + BATCH_ROWS]
        model.partial_fit(X.take(rows, axis=0), y[rows])
    return 100 * model.score(data.X_test, data.y_test)


def compare_encodings(name, data_directory, classifier, seeds):
    raw, encoded = (
        load_table(name, data_directory, raw=True),
        load_table(name, data_directory),
    )
    runs = []
    for seed in range(seeds):
        model = make_stream_pipeline(TableEncoder(), classifier(seed))
        runs.append(
            [
                compute_accuracy(classifier(seed), encoded, seed),
                compute_accuracy(model, raw, seed),
            ]
        )
    return encoded.X_train.shape[1], model[-1].n_features_in_, *np.mean(runs, axis=0)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--model", choices=CLASSIFIERS, default="cluster-select")
    options = arguments.parse_args()
    results = {
        name: compare_encodings(
            name,
            options.data,
            CLASSIFIERS[options.model],
            options.seeds,
        )
        for name in TABLES
    }
    results["mean"] = np.mean(list(results.values()), axis=0)
    lines = [
        [name, f"{a:.0f}", f"{b:.0f}", f"{c:.1f}", f"{d:.1f}"]
        for name, (a, b, c, d) in results.items()
    ]
    print_table(["table", "encoded width", "raw width", "encoded", "raw"], lines)


if __name__ == "__main__":
    main()
