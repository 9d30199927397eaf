"""Both classifiers on MNIST as five tasks of two digits."""

import numpy as np
from common import batches, class_order, load, parser, print_table
from sklearn.decomposition import PCA

from skshrink import ClusterSelectClassifier, PCPClassifier

X_train, y_train, X_test, y_test = load("mnist", parser(__doc__).parse_args().data)

pca = PCA(50, random_state=0).fit(X_train)
clusters = ClusterSelectClassifier(random_state=0)
for X, y in batches(pca.transform(X_train), y_train, class_order(y_train)):
    clusters.partial_fit(X, y)
without_ids = clusters.score(pca.transform(X_test), y_test)

pcp = PCPClassifier(random_state=0)
for task in range(5):
    rows = y_train // 2 == task
    pcp.fit_task(X_train[rows], y_train[rows], task=task)
right = pcp.predict(X_test, task=y_test // 2) == y_test
with_ids = np.mean([right[y_test // 2 == task].mean() for task in range(5)])

print_table(
    ["model", "accuracy"],
    [
        ["cluster-select after PCA(50), one pass, no ids", f"{100 * without_ids:.2f}"],
        ["PCP, with task ids", f"{100 * with_ids:.2f}"],
    ],
)
