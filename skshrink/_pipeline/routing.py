"""Which step gets which metadata, with scikit-learn's routing or without it."""

from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import has_fit_parameter

from .._base.callbacks import CALLBACKS_KEY
from .steps import get_active_steps

#: Without routing, these need no prefix, and reach each transformer that takes them.
_SHARED = ("sample_weight", "task")


class Routed(NamedTuple):
    """The metadata of a call that learns. The first two have an entry for each step."""

    fit: dict[str, dict[str, Any]]
    transform: dict[str, dict[str, Any]]
    final: dict[str, Any]

    def get_step_params(self, name: str) -> dict[str, dict[str, Any]]:
        return {
            "fit": self.fit.get(name, {}),
            "transform": self.transform.get(name, {}),
        }


def is_routing() -> bool:
    return get_config()["enable_metadata_routing"]


def add_step_prefixes(steps: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Prefix the shared metadata, unless a step is given its own."""
    prefixed = {name: value for name, value in params.items() if name not in _SHARED}
    for key in _SHARED:
        for name, step in (
            get_active_steps(steps) if params.get(key) is not None else ()
        ):
            if name == steps[-1][0] or has_fit_parameter(step, key):
                prefixed.setdefault(f"{name}__{key}", params[key])
    return prefixed


def route_params(
    pipeline: Any, params: dict[str, Any], *, fitting: bool = False
) -> Routed:
    """Assign `params` to steps; shared ones reach transformers only if `fitting`."""
    if params.keys() <= {"classes"}:
        return Routed({}, {}, params)
    names = [name for name, _ in pipeline.steps]
    if is_routing():
        metadata = {key: value for key, value in params.items() if key != "classes"}
        routed = process_routing(pipeline, "partial_fit", **metadata)
        final = {**routed[names[-1]]["partial_fit"]}
        if "classes" in params:
            final["classes"] = params["classes"]
        steps = {n: routed[n] for n, _ in get_active_steps(pipeline.steps[:-1])}
        fit = {n: s.get("fit_transform", s.get("fit")) for n, s in steps.items()}
        return Routed(fit, {n: s["transform"] for n, s in steps.items()}, final)
    fit = {name: {} for name in names}
    given = add_step_prefixes(pipeline.steps, params) if fitting else params
    for key, value in sorted(given.items(), key=lambda item: "__" in item[0]):
        name, _, parameter = (
            key.partition("__") if "__" in key else (names[-1], "", key)
        )
        if name not in fit:
            raise ValueError(f"{key} names no step of the pipeline, which has {names}.")
        fit[name][parameter] = value
    return Routed(fit, {}, fit[names[-1]])


def transform_metadata(
    pipeline: Any, params: dict[str, Any], step_name: str | None = None
) -> dict[str, Any]:
    """Transform `transform_input` by the steps before `step_name`, or the final one."""
    if not params or not (keys := params.keys() & (pipeline.transform_input or ())):
        return params
    params = dict(params)
    for name, step in get_active_steps(pipeline.steps[:-1]):
        if name == step_name:
            break
        for key in keys:
            if isinstance(value := params[key], tuple):  # several validation sets
                params[key] = tuple(map(step.transform, value))
            else:
                params[key] = step.transform(value)
    return params


def call_final_step(
    pipeline: Any, method: str, Xt: Any, y: Any, params: dict[str, Any]
) -> None:
    """Call a learning method of the final step, with its part of `params`."""
    routed = transform_metadata(pipeline, route_params(pipeline, params).final)
    pipeline._reporter.call_subestimator(pipeline.steps[-1][1], method, Xt, y, routed)


def drop_callback_metadata(pipeline: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Remove what only the pipeline's callbacks request, so no warm-up stores it."""
    if CALLBACKS_KEY not in vars(pipeline) or not is_routing():
        return params
    requested = {
        name: {
            key
            for caller, callee in mapping
            if caller == "partial_fit"
            for key in router.consumes(callee, params)
        }
        for name, (mapping, router) in pipeline.get_metadata_routing()
    }
    unused = requested.pop("callback").difference(*requested.values())
    return {key: value for key, value in params.items() if key not in unused}


def add_partial_fit(router: Any, steps: Any) -> Any:
    """Extend the router of a plain pipeline to `partial_fit`."""
    by_name = dict(steps)
    for name, (mapping, _) in router:
        if name == steps[-1][0]:
            callees = ["partial_fit"]
        elif name == "callback":
            continue
        else:
            fits = "fit_transform" if hasattr(by_name[name], "fit_transform") else "fit"
            callees = [fits, "transform"]
        for callee in callees:
            mapping.add(caller="partial_fit", callee=callee)
    return router
