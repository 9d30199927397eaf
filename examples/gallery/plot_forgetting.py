"""
Does my classifier forget?
==========================

The three displays of :mod:`skshrink.evaluation`, on scikit-learn's digits.
"""

# %%
# The digits arrive two classes at a time. An ordinary network knows only the latest
# pair, on the diagonal; cluster-select keeps the earlier ones too.
import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from skshrink import ClusterSelectClassifier
from skshrink.evaluation import (
    AccuracyMatrixDisplay,
    PossibilitiesFrontierDisplay,
    StreamAccuracyDisplay,
    evaluate_scenario,
    reuse_labels,
    split_by_class,
)

X, y = load_digits(return_X_y=True)
scenario = split_by_class(X, y, n_tasks=5, random_state=0)
models = [MLPClassifier(random_state=0), ClusterSelectClassifier(random_state=0)]
results = [
    evaluate_scenario(model, scenario, batch_size=10, n_checkpoints=5)
    for model in models
]

_, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for result, ax in zip(results, axes):
    AccuracyMatrixDisplay(result).plot(ax)

# %%
# The same runs, along the stream.
_, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
for result in results:
    StreamAccuracyDisplay(result).plot(ax)

# %%
# Now digits 5 to 9 reuse the labels of 0 to 4. The frontier shows what each gain on
# the second task costs on the first; the lower left corner is best.
scenario = reuse_labels(X, y, random_state=0)
_, ax = plt.subplots(figsize=(5.5, 4), layout="constrained")
for model in models:
    PossibilitiesFrontierDisplay.from_estimator(model, scenario, ax=ax, batch_size=10)
plt.show()
