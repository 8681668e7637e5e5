"""A preset's transforms, fitted to a dataset and put in order."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from pipelines.core.errors import UserError
from pipelines.core.schema import Batch, Schema
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.framing import Crop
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
        self.steps = dict(sorted(steps.items(), key=lambda step: step[1].stage))
        # XLA compiles anew for each shape, which padded batches change every step.
        runs = itertools.groupby(self.steps, lambda name: self.steps[name].fuses and schema.size)
        self.passes = [self._pass(list(names), bool(fused)) for fused, names in runs]

    @property
    def mixes(self) -> bool:
        return any(step.stage is Stage.MIX for step in self.steps.values())

    def __call__(self, batch: Batch, draw: Draw) -> Batch:
        drawn = {
            name: transform.parameters(draw.fork(name), self.schema)
            for name, transform in self.steps.items()
        }
        for run in self.passes:
            batch = batch | run(self.schema.without_text(batch), drawn)
        return batch

    def _pass(self, names: list[str], fused: bool) -> Callable[[Batch, Batch], Batch]:
        def run(batch: Batch, drawn: dict[str, Any]) -> Batch:
            changed: Batch = {}
            for linear, group in itertools.groupby(names, self._is_linear):
                steps: list[tuple[Any, Any]] = [(self.steps[name], drawn[name]) for name in group]
                if linear:
                    changed |= apply_together(steps, batch | changed, self.schema)
                    continue
                for transform, parameters in steps:
                    changed |= transform.apply(batch | changed, parameters, self.schema)
            return changed

        inner = compiled(run) if fused else run
        return lambda batch, drawn: inner(batch, {name: drawn[name] for name in names})

    def _is_linear(self, name: str) -> bool:
        # Not inherited: a user's subclass may do more than its parent's line says.
        transform = self.steps[name]
        has_own_line = isinstance(transform, Linear) and "line" in vars(type(transform))
        return has_own_line and self.schema.size is not None
