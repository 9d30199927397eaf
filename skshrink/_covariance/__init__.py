"""The state of `OnlineShrinkageCovariance`: its parameters, buffer and window."""
