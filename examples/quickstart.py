"""Stream the digits two classes at a time, and see which model remembers them."""

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.utils import gen_batches

from skshrink import ClusterSelectClassifier, OnlineShrinkageCovariance, PCPClassifier

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)
order = np.argsort(y_train // 2, kind="stable")
X_train, y_train = X_train[order], y_train[order]
batches = list(gen_batches(len(y_train), 20))

print("Accuracy on all ten digits, after one pass over 0-1, 2-3, ..., 8-9:")
for model in (
    ClusterSelectClassifier(random_state=0),
    PCPClassifier(random_state=0),
    MLPClassifier(random_state=0),
):
    for batch in batches:
        # Only MLPClassifier needs to be told the classes in advance.
        model.partial_fit(X_train[batch], y_train[batch], classes=range(10))
    print(f"  {type(model).__name__:<24} {model.score(X_test, y_test):6.1%}")

covariance = OnlineShrinkageCovariance(shrinkage="ledoit_wolf")
for batch in batches:
    covariance.partial_fit(X_train[batch])
distance = np.linalg.norm(
    covariance.covariance_ - LedoitWolf().fit(X_train).covariance_
)
print(
    f"Distance of the streamed covariance from LedoitWolf's batch one: {distance:.1e}"
)
