"""Builds objects from config nodes, and validates each value against its type annotation."""

import inspect
import pkgutil
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from pipelines.core import UserError, format_suggestion

ReturnT = TypeVar("ReturnT")
VALIDATION_CONFIG = ConfigDict(
    arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False
)


def instantiate(node: Any, key: str, **extra_arguments: Any) -> Any:
    """Build the object that a config node's `_target_` names, from the node's other values.

    Nested nodes that have a `_target_` are built first. `key` is the node's dotted key, for error
    messages. `extra_arguments` are passed on without validation.
    """
    target = import_target(node, key)
    values = {
        name: instantiate(value, f"{key}.{name}") if _has_target(value) else value
        for name, value in node.items()
        if name != "_target_"
    }
    return validate_and_call(target, values, f"{key}.", **extra_arguments)


def import_target(node: Any, key: str) -> Any:
    """Import and return what a config node's `_target_` names, or raise UserError."""
    if not _has_target(node):
        raise UserError(f"{key} must be a config with a _target_, but it is {node!r}.")
    try:
        return pkgutil.resolve_name(node["_target_"])
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}._target_: cannot import {node['_target_']} ({error}). Put your own module "
            "beside the --config-dir folder, or on PYTHONPATH."
        ) from error


def validate_and_call(
    target: Callable[..., ReturnT],
    values: Mapping[str, Any],
    prefix: str = "",
    **extra_arguments: Any,
) -> ReturnT:
    """Call a function or a class with settings, after converting each to its annotated type.

    Raise UserError if a setting is unknown, missing or invalid. Messages put `prefix`, such as
    "trainer.", before a setting's name. `extra_arguments` are passed on without validation.
    """
    parameters = inspect.signature(target).parameters
    hints = resolve_type_hints(target)

    accepts_any_keyword = any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )
    for name in values:
        if name not in parameters and not accepts_any_keyword:
            raise UserError(
                f"There is no setting {prefix}{name}.{format_suggestion(name, parameters)}"
            )

    for name, parameter in parameters.items():
        has_default = parameter.default is not parameter.empty
        is_required = parameter.kind is parameter.KEYWORD_ONLY and not has_default
        if is_required and name not in values and name not in extra_arguments:
            raise UserError(f"{prefix}{name}=... is missing.")

    validated = {
        name: validate_value(value, hints.get(name, Any), prefix + name)
        for name, value in values.items()
    }
    return target(**validated, **extra_arguments)


def resolve_type_hints(target: Callable[..., Any]) -> dict[str, Any]:
    """Return the type hints of a function, or of a class and its `__init__`, by name."""
    sources = [target, target.__init__] if inspect.isclass(target) else [target]
    hints: dict[str, Any] = {}
    for source in sources:
        hints |= typing.get_type_hints(source, include_extras=True)
    return hints


def _has_target(value: Any) -> bool:
    """Return whether a config value is a node with a `_target_` key."""
    return isinstance(value, dict) and "_target_" in value


def validate_value(value: Any, hint: Any, key: str) -> Any:
    """Return a setting's value converted to the type `hint`. Raise UserError if it cannot be."""
    # A float is validated even if it has the right type, because it may be NaN or infinite.
    if inspect.isclass(hint) and type(value) is hint and hint is not float:
        return value

    try:
        # The value is wrapped in a tuple, because pydantic accepts no config for a bare dataclass.
        return TypeAdapter(tuple[hint], config=VALIDATION_CONFIG).validate_python((value,))[0]
    except ValidationError as error:
        messages = [detail["msg"].partition(", unable to ")[0] for detail in error.errors()]
        expected = dict.fromkeys(message.removeprefix("Input should be ") for message in messages)
        value_text = "null" if value is None else value
        raise UserError(
            f"{key}={value_text} is not valid. Expected: {'; or '.join(expected)}."
        ) from error
