"""Networks whose hidden units compete in pairs."""

from typing import Any

from .._base import check_option
from .._nn import SOLVERS
from ._single_network import SingleNetworkClassifier


class CompetitiveMLPClassifier(SingleNetworkClassifier):
    """A perceptron of maxout or local winner-take-all units.

    In each pair of linear units only the larger passes its value on and learns, so
    different tasks tend to train different weights. Nothing else guards old tasks.
    Inputs are scaled, and tasks are handled, as in :class:`~skshrink.PCPClassifier`;
    each task's loss covers its own labels only.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256)
        Outputs of each hidden layer; even, for ``"lwta"``.
    activation : {"lwta", "maxout"}, default="lwta"
        With ``"lwta"`` (Srivastava et al., 2013) the loser of a pair outputs zero.
        With ``"maxout"`` (Goodfellow et al., 2013) a pair has one output, its maximum.
    solver : {"adam", "sgd"}, default="sgd"
        Adam, or gradient descent with momentum 0.9.
    learning_rate_init : float, default=0.003
        Step size.
    batch_size : int, default=64
        Rows in a minibatch.
    max_iter : int, default=20
        Epochs on each task in `fit` and `fit_task`.
    random_state : int, RandomState instance or None, default=None
        Seeds the initial weights and the order of the rows.
    verbose : bool, default=False
        Whether `fit` and `fit_task` show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels seen or declared so far, sorted.
    tasks_ : list
        The task ids, in order of arrival.
    coefs_ : list of ndarray
        Each layer's weights on the scaled inputs.
    loss_curve_ : list of float
        Training loss of each epoch of the latest `fit` or `fit_task`, and then of each
        `partial_fit` call that trained, up to the last 10,000.
    n_iter_ : int
        The number of epochs in the latest call that trained.
    n_features_in_ : int
        Number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Column names, where `X` had them.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skshrink.baselines import CompetitiveMLPClassifier
    >>> X, y = load_digits(n_class=4, return_X_y=True)
    >>> model = CompetitiveMLPClassifier((32,), random_state=0).fit(X, y, task=y // 2)
    >>> model.score(X, y, task=y // 2) > 0.9
    True
    """

    _fixed_parameter_names = ("activation", "solver")

    def __init__(
        self,
        hidden_layer_sizes: Any = (256, 256),
        *,
        activation: str = "lwta",
        solver: str = "sgd",
        learning_rate_init: float = 0.003,
        batch_size: int = 64,
        max_iter: int = 20,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.learning_rate_init = learning_rate_init
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option(self.activation, "activation", ["lwta", "maxout"])
        check_option(self.solver, "solver", SOLVERS)
        if self.activation == "lwta" and any(size % 2 for size in self._hidden_sizes):
            raise ValueError(
                f"With activation='lwta' units compete in pairs, so hidden_layer_sizes "
                f"must be even; got {self.hidden_layer_sizes!r}."
            )
