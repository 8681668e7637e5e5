"""Runs a preset's transforms on a batch, in the order of their stages."""

import copy
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from pipelines.core import Batch, Crop, Kind, Schema, UserError
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.boxes import PackBoxes
from pipelines.transforms.draw import Draw
from pipelines.transforms.linear import Linear, apply_linear_transforms
from pipelines.transforms.normalization import get_normalization
from pipelines.transforms.pixels import xla_compile


class Chain:
    """The transforms that suit a dataset, plus its normalization, sorted by stage.

    `steps` holds the transforms by name. `dropped` holds the reason for each one that does not suit
    the data. `crop` is the random crop, if any, which the loader applies before the chain runs.
    """

    def __init__(self, transforms: Mapping[str, Transform | Crop], schema: Schema) -> None:
        """Select and order the transforms for this schema.

        Raise a `UserError` if there are two crops, or if a transform needs images of one size and
        batches are padded instead.
        """
        self.schema = schema
        self.dropped: dict[str, str] = {}
        steps: dict[str, Transform] = {}
        crops: dict[str, Crop] = {}
        for name, transform in transforms.items():
            if schema.size is None and not getattr(transform, "takes_padded_batches", False):
                raise UserError(
                    f"{name} needs images of one size, and dataset.crop is none. "
                    "Use aug=none or aug=flip."
                )
            if isinstance(transform, Crop):
                crops[name] = transform
                continue
            reason = transform.objection(schema)
            if reason:
                self.dropped[name] = reason
            else:
                steps[name] = transform

        if len(crops) > 1:
            raise UserError(f"{' and '.join(crops)} both choose the crop. Set one to null.")
        self.crop = next(iter(crops.values()), None)

        _add_required_steps(steps, schema)
        self.steps = dict(sorted(steps.items(), key=lambda item: item[1].stage))

    @property
    def group_size(self) -> int:
        """How many neighbouring examples of a batch must stay together, because steps mix them."""
        size = 1
        for step in self.steps.values():
            size = max(size, step.group_size)
            if step.stage is Stage.MIX:
                size = max(size, 2)
        return size

    def select_steps(self, names: Iterable[str]) -> "Chain":
        """Return a copy of this chain that has only the named steps."""
        subchain = copy.copy(self)
        subchain.steps = {name: self.steps[name] for name in names}
        return subchain

    def __call__(self, batch: Batch, draw: Draw) -> Batch:
        """Draw every step's parameters, apply the steps, and return the whole batch."""
        parameters = self.draw_parameters(draw)
        for is_fusable, names in itertools.groupby(self.steps, self._is_fusable):
            subchain = self.select_steps(names)
            apply = xla_compile(subchain.apply) if is_fusable else subchain.apply
            subchain_parameters = {name: parameters[name] for name in subchain.steps}
            batch = batch | apply(self.schema.drop_text_fields(batch), subchain_parameters)
        return batch

    def draw_parameters(self, draw: Draw) -> dict[str, Any]:
        """Draw the random parameters of each step, from a stream that is keyed on its name."""
        return {
            name: step.parameters(draw.fork(name), self.schema) for name, step in self.steps.items()
        }

    def apply(self, batch: Batch, parameters: dict[str, Any], in_step: bool = False) -> Batch:
        """Apply the steps with their drawn parameters, and return the fields that change.

        Set `in_step` inside the compiled training step, where no shape may depend on a draw.
        """
        changed: Batch = {}
        for is_linear, names in itertools.groupby(self.steps, self._is_linear):
            steps: list[tuple[Any, Any]] = [(self.steps[name], parameters[name]) for name in names]
            if is_linear:
                changed |= apply_linear_transforms(steps, batch | changed, self.schema)
                continue
            for transform, step_parameters in steps:
                apply = transform.apply_in_step if in_step else transform.apply
                changed |= apply(batch | changed, step_parameters, self.schema)
        return changed

    def _is_fusable(self, name: str) -> bool:
        """Return whether XLA should compile the named step together with its neighbours."""
        # XLA compiles again for each shape, and padded batches change shape at every step.
        return self.steps[name].is_fusable and self.schema.size is not None

    def _is_linear(self, name: str) -> bool:
        """Return whether the named step can be merged with other per-channel linear steps."""
        transform = self.steps[name]
        if self.schema.size is None or not isinstance(transform, Linear):
            return False
        # An inherited method does not count, because a user's subclass may do more than its parent.
        return "compute_gain_and_offset" in vars(type(transform))


def _add_required_steps(steps: dict[str, Transform], schema: Schema) -> None:
    """Add to `steps` each distinct normalization of the images, and the packing of any boxes."""
    for name in schema.image_names:
        normalization = get_normalization(schema.fields[name])
        if normalization not in steps.values():
            step_name = f"normalize {name}" if "normalize" in steps else "normalize"
            steps[step_name] = normalization
    if schema.get_field_names(Kind.BOXES):
        steps["boxes"] = PackBoxes()
