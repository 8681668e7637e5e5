"""The part of making a training batch that is left to the step, on the device."""

import tensorflow as tf

from pipelines.core import Batch, UserError
from pipelines.loading.reader import SplitReader
from pipelines.transforms.base import Stage
from pipelines.transforms.chain import Chain
from pipelines.transforms.draw import CompiledDraw, Draw

DRAWN = "drawn"  # the key under which a batch carries its transforms' parameters
MOST_BYTES_KEPT = 1 << 30  # unless asked for more


class DeviceStage:
    def __init__(self, chain: Chain, reader: SplitReader, keep: str | bool) -> None:
        # A user's transform may not compile, so it stays on the host with all that precedes it.
        names = list(chain.steps)
        is_ours = [type(step).__module__.startswith("pipelines.") for step in chain.steps.values()]
        cut = max((at for at, own in enumerate(is_ours, 1) if not own), default=0)
        self.on_host, self.on_device = chain.only(names[:cut]), chain.only(names[cut:])
        # Noise is as large as the images, so it is drawn where it is used.
        noisy = [name for name in names[cut:] if chain.steps[name].stage is Stage.NOISE]
        self._drawn_late = chain.only(noisy)
        self._drawn_early = chain.only(name for name in names[cut:] if name not in noisy)
        self.kept = self._whole_set(chain, reader, keep)

    def start(self, batch: Batch, draw: Draw) -> Batch:
        """On the host: what is sent."""
        return self.on_host(batch, draw) | {DRAWN: self._drawn_early.parameters(draw)}

    def finish(self, sent: Batch, kept: Batch, draw: CompiledDraw) -> Batch:
        """`kept` is this device's copy of the whole set, if there is one."""
        batch = {name: tf.gather(rows, sent["index"]) for name, rows in kept.items()} | sent
        drawn = batch.pop(DRAWN) | self._drawn_late.parameters(draw)
        return batch | self.on_device.apply(batch, drawn, in_step=True)

    def _whole_set(self, chain: Chain, reader: SplitReader, keep: str | bool) -> Batch:
        if not keep:
            return {}
        most = None if keep is True else MOST_BYTES_KEPT
        whole = {} if chain.crop or self.on_host.steps else reader.whole(most)
        if keep is True and not whole:
            raise UserError(
                "loader.keep_on_device=true needs cached examples that all load and have their "
                "final size, with no crop and no transform of your own. Use auto."
            )
        return whole
