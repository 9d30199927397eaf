"""What a StreamPipeline's warm-up costs, on raw inputs two classes at a time.

It is compared with the same transformer fitted beforehand on all training rows, and
with one that keeps adapting through its own partial_fit.
"""

import numpy as np
from common import batches, class_order, load, parser, print_table
from sklearn.base import clone
from sklearn.decomposition import IncrementalPCA
from sklearn.preprocessing import StandardScaler

from skshrink import ClusterSelectClassifier, PCPClassifier, make_stream_pipeline

CASES = [
    ("letter", StandardScaler(), ClusterSelectClassifier()),
    ("letter", StandardScaler(), PCPClassifier()),
    ("mnist", IncrementalPCA(50), ClusterSelectClassifier()),
]


def compute_accuracy(transformer, classifier, data, seed, adapt=False):
    classifier = clone(classifier).set_params(random_state=seed)
    model = make_stream_pipeline(transformer, classifier)
    for X, y in batches(data.X_train, data.y_train, class_order(data.y_train, seed)):
        if adapt:
            transformer.partial_fit(X)
        model.partial_fit(X, y)
    return 100 * model.score(data.X_test, data.y_test)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    options = arguments.parse_args()
    rows = []
    for name, transformer, classifier in CASES:
        data = load(name, options.data, raw=True)
        fitted = clone(transformer).fit(data.X_train)
        runs = [
            [
                compute_accuracy(fitted, classifier, data, seed),
                compute_accuracy(clone(transformer), classifier, data, seed),
                compute_accuracy(
                    clone(transformer), classifier, data, seed, adapt=True
                ),
            ]
            for seed in range(options.seeds)
        ]
        steps = f"{transformer}, {type(classifier).__name__}"
        rows.append([name, steps, *(f"{mean:.1f}" for mean in np.mean(runs, axis=0))])
    print_table(["data", "steps", "fitted before", "warm-up", "adapting"], rows)


if __name__ == "__main__":
    main()
