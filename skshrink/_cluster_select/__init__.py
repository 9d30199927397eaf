"""The gated neurons, and the state of `ClusterSelectClassifier`."""
