"""A preset's transforms, fitted to a dataset and put in order."""

import copy
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from pipelines.core import Batch, Crop, Kind, Schema, UserError
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.boxes import Packing
from pipelines.transforms.draw import Draw
from pipelines.transforms.linear import Linear, apply_together
from pipelines.transforms.normalization import normalization_of
from pipelines.transforms.pixels import compiled


class Chain:
    """With no transforms, it only normalizes."""

    def __init__(self, transforms: Mapping[str, Transform | Crop], schema: Schema) -> None:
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
            elif reason := transform.objection(schema):
                self.dropped[name] = reason
            else:
                steps[name] = transform
        if len(crops) > 1:
            raise UserError(f"{' and '.join(crops)} both choose the crop. Set one to null.")
        self.crop = next(iter(crops.values()), None)
        for name in schema.images:
            if (normalization := normalization_of(schema.fields[name])) not in steps.values():
                steps[f"normalize {name}" if "normalize" in steps else "normalize"] = normalization
        steps |= {"boxes": Packing()} if schema.named(Kind.BOXES) else {}
        self.steps = dict(sorted(steps.items(), key=lambda step: step[1].stage))

    @property
    def group(self) -> int:
        """How many neighbours in a batch must stay together."""
        pairs = (2 for step in self.steps.values() if step.stage is Stage.MIX)
        return max([1, *pairs, *(step.group for step in self.steps.values())])

    def only(self, names: Iterable[str]) -> "Chain":
        part = copy.copy(self)
        part.steps = {name: self.steps[name] for name in names}
        return part

    def __call__(self, batch: Batch, draw: Draw) -> Batch:
        drawn = self.parameters(draw)
        # XLA compiles anew for each shape, which padded batches change every step.
        runs = itertools.groupby(self.steps, lambda k: self.steps[k].fuses and self.schema.size)
        for fused, names in runs:
            part = self.only(names)
            run = compiled(part.apply) if fused else part.apply
            batch = batch | run(self.schema.without_text(batch), {k: drawn[k] for k in part.steps})
        return batch

    def parameters(self, draw: Draw) -> dict[str, Any]:
        return {k: step.parameters(draw.fork(k), self.schema) for k, step in self.steps.items()}

    def apply(self, batch: Batch, drawn: dict[str, Any], in_step: bool = False) -> Batch:
        """The fields that change."""
        changed: Batch = {}
        for linear, group in itertools.groupby(self.steps, self._is_linear):
            steps: list[tuple[Any, Any]] = [(self.steps[name], drawn[name]) for name in group]
            if linear:
                changed |= apply_together(steps, batch | changed, self.schema)
                continue
            for transform, parameters in steps:
                apply = transform.apply_in_step if in_step else transform.apply
                changed |= apply(batch | changed, parameters, self.schema)
        return changed

    def _is_linear(self, name: str) -> bool:
        # Not inherited: a user's subclass may do more than its parent's line says.
        transform = self.steps[name]
        has_own_line = isinstance(transform, Linear) and "line" in vars(type(transform))
        return has_own_line and self.schema.size is not None
