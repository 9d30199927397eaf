"""The state of `OnlineDiscriminantAnalysis`, and how it scores rows.

A `ClassStream` accumulates rows in `ClassStatistics`, and retains those that may hold
an extreme value. A `Model` is built from both. None of this depends on the row order.
"""
