"""From config nodes to objects, with each value checked against its annotation."""

import inspect
import pkgutil
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from pipelines.core import UserError, suggestion

Built = TypeVar("Built")
LENIENT = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False)


def instantiate(node: Any, key: str, **given: Any) -> Any:
    """The object that a node's `_target_` names."""
    target = target_of(node, key)
    values = {
        name: instantiate(value, f"{key}.{name}") if _has_target(value) else value
        for name, value in node.items()
        if name != "_target_"
    }
    return call(target, values, f"{key}.", **given)


def target_of(node: Any, key: str) -> Any:
    if not isinstance(node, dict) or "_target_" not in node:
        raise UserError(f"{key} must be a config with a _target_, and it is {node!r}.")
    try:
        return pkgutil.resolve_name(node["_target_"])
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}._target_: cannot import {node['_target_']} ({error}). Your own modules are "
            "looked for beside the --config-dir folder, and on PYTHONPATH."
        ) from error


def call(
    target: Callable[..., Built], values: Mapping[str, Any], prefix: str = "", **given: Any
) -> Built:
    parameters = inspect.signature(target).parameters
    hints = annotations(target)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for name in values:
        if name not in parameters and not takes_any:
            raise UserError(f"There is no setting {prefix}{name}.{suggestion(name, parameters)}")
    for name, each in parameters.items():
        is_required = each.default is each.empty and each.kind is each.KEYWORD_ONLY
        if is_required and name not in values and name not in given:
            raise UserError(f"{prefix}{name}=... is missing.")
    checked = {k: _checked(v, hints.get(k, Any), prefix + k) for k, v in values.items()}
    return target(**checked, **given)


def annotations(target: Callable[..., Any]) -> dict[str, Any]:
    sources = [target, target.__init__] if inspect.isclass(target) else [target]
    hints: dict[str, Any] = {}
    for source in sources:
        hints |= typing.get_type_hints(source, include_extras=True)
    return hints


def _has_target(value: Any) -> bool:
    return isinstance(value, dict) and "_target_" in value


def _checked(value: Any, hint: Any, key: str) -> Any:
    if inspect.isclass(hint) and type(value) is hint and hint is not float:
        return value
    try:
        # Within a tuple, as pydantic takes no config for a bare dataclass.
        return TypeAdapter(tuple[hint], config=LENIENT).validate_python((value,))[0]
    except ValidationError as error:
        messages = (each["msg"].partition(", unable to ")[0] for each in error.errors())
        wishes = dict.fromkeys(message.removeprefix("Input should be ") for message in messages)
        shown = "null" if value is None else value
        raise UserError(f"{key}={shown} is not valid. Expected: {'; or '.join(wishes)}.") from error
