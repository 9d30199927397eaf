"""Rollback, serialization and display, for every estimator."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from html import escape
from inspect import getattr_static, signature
from numbers import Integral
from typing import Any, ClassVar, cast

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state, estimator_html_repr
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_is_fitted

from .callbacks import ReporterMixin, drop_call_state, with_reporter
from .migrations import FORMAT_VERSION, upgrade
from .record import from_plain, to_plain

_INEXPENSIVE_PROPERTIES = ("classes_", "tasks_", "n_features_in_", "feature_names_in_")
# What scikit-learn's introspection raises if a nested estimator is no estimator.
_INVALID_PARAMETER_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


def atomic[Method: Callable[..., Any]](method: Method) -> Method:
    """Roll the estimator back if `method` fails or is interrupted.

    Learned state is immutable, so restoring the attributes restores everything.
    """

    @wraps(method)
    def with_rollback(self: Any, *args: Any, **kwargs: Any) -> Any:
        snapshot = self.__dict__.copy()
        try:
            return method(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = snapshot
            raise

    return cast(Method, with_rollback)


def atomic_fit[Method: Callable[..., Any]](method: Method) -> Method:
    """Make a method that learns from `X` and `y` atomic, and report it to callbacks."""
    return atomic(with_reporter(method))


def draw_seed(random_state: Any) -> int:
    """Draw from ``random_state`` an integer seed that a record can store."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def normalize_seed(random_state: Any) -> Any:
    """Return a ``random_state`` in a form that is still equal after saving."""
    is_plain = random_state is None or isinstance(random_state, Integral)
    return random_state if is_plain else "a RandomState"


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


class StreamEstimator(ReporterMixin, AutoRequestMixin, BaseEstimator):
    """Base of the package's estimators.

    A pickle names the module of the estimator's class, so that module is public.
    """

    #: Private attributes that store the fitted state.
    _learned: ClassVar[tuple[str, ...]] = ("_state",)
    #: Whether NaN is a missing value; otherwise it raises ValueError.
    _allows_nan: ClassVar[bool] = False

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._allows_nan
        return tags

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)  # which takes longer than scoring a row does

    def _reset(self) -> None:
        """Delete the fitted state."""
        self.__dict__.pop("_column_names", None)
        for name in list(self.__dict__):
            if name in self._learned or _is_fitted_attribute(name):
                del self.__dict__[name]

    def _check_unchanged(
        self, initial: Mapping[str, Any], current: Mapping[str, Any] | None = None
    ) -> None:
        """Raise ValueError if a parameter differs from its value in `initial`.

        `current` replaces the attributes, for values that are nested or normalized.
        """
        current = vars(self) if current is None else current
        for name, expected in initial.items():
            if (actual := current.get(name)) is not expected and actual != expected:
                raise ValueError(
                    f"{name} was changed from {expected!r} to {actual!r} after "
                    f"learning began. Set it back to continue, or call fit to start "
                    f"again."
                )

    def __dir__(self) -> list[str]:
        """List the attributes. Unlike the base class, evaluate no property."""

        def is_listed(name: str) -> bool:
            with suppress(*_INVALID_PARAMETER_ERRORS):
                if isinstance(getattr_static(self, name), property):
                    return (
                        not _is_fitted_attribute(name) or self.__sklearn_is_fitted__()
                    )
                return hasattr(self, name)  # False if `available_if` hides a method
            return False

        return list(filter(is_listed, object.__dir__(self)))

    def _html_repr(self) -> str:
        try:
            return estimator_html_repr(self)
        except _INVALID_PARAMETER_ERRORS:
            return f"<pre>{escape(repr(self))}</pre>"

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        """Display stored attributes only: a property may refit, allocate or raise."""
        names = filter(_is_fitted_attribute, self.__dict__)
        attributes = {
            name: getattr(self, name)
            for name in (*names, *_INEXPENSIVE_PROPERTIES)
            if hasattr(self, name)
        }
        view = type(type(self).__name__, (), {"__doc__": self.__doc__, **attributes})
        return BaseEstimator._get_fitted_attr_html(view(), doc_link)

    def __getstate__(self) -> dict[str, Any]:
        attributes = to_plain(drop_call_state(self.__dict__))
        return {"format_version": FORMAT_VERSION, **attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        parameters = signature(type(self)).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.__dict__.update(defaults | from_plain(upgrade(state, type(self).__name__)))
