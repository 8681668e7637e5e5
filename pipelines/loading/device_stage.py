"""Splits augmentation between the host and the device, where it runs inside the training step."""

import tensorflow as tf

from pipelines.core import Batch, UserError
from pipelines.loading.reader import SplitReader
from pipelines.transforms.base import Stage
from pipelines.transforms.chain import Chain
from pipelines.transforms.draw import CompiledDraw, Draw

PARAMETERS_KEY = "drawn"  # The key under which a batch carries its transforms' random parameters.
MAX_AUTO_BYTES_ON_DEVICE = 1 << 30  # The limit for loader.keep_on_device=auto.


class DeviceStage:
    """A chain of transforms, split into a part for the host and a part for the device.

    The input pipeline calls `start` on each batch, and the training step calls `finish`.
    """

    def __init__(self, chain: Chain, reader: SplitReader, keep_on_device: str | bool) -> None:
        """Divide the transforms between the host and the device's training step.

        `keep_on_device` is the setting that decides whether the whole training set is copied to
        the device's memory.
        """
        # A user's transform may not compile, so it stays on the host with all that precedes it.
        num_host_steps = 0
        for count, step in enumerate(chain.steps.values(), start=1):
            if not type(step).__module__.startswith("pipelines."):
                num_host_steps = count
        names = list(chain.steps)
        device_names = names[num_host_steps:]
        self.host_chain = chain.select_steps(names[:num_host_steps])
        self.device_chain = chain.select_steps(device_names)

        # Noise is as large as the images, so it is drawn on the device and never transferred.
        noise_names = [name for name in device_names if chain.steps[name].stage is Stage.NOISE]
        self._drawn_on_device = chain.select_steps(noise_names)
        self._drawn_on_host = chain.select_steps(
            name for name in device_names if name not in noise_names
        )

        # The whole training set if it is to stay on the device, and otherwise empty.
        self.device_set = self._read_set_for_device(chain, reader, keep_on_device)

    def start(self, batch: Batch, draw: Draw) -> Batch:
        """Apply the host's transforms to a batch, and add the parameters for the device's."""
        return self.host_chain(batch, draw) | {
            PARAMETERS_KEY: self._drawn_on_host.draw_parameters(draw)
        }

    def finish(self, host_batch: Batch, device_set: Batch, draw: CompiledDraw) -> Batch:
        """Apply the device's transforms to a batch from `start`, and return the finished batch.

        `device_set` is this device's copy of the whole training set, from which the batch's pixels
        are then gathered. It is empty if the host sends the pixels.
        """
        batch = {name: tf.gather(rows, host_batch["index"]) for name, rows in device_set.items()}
        batch |= host_batch
        parameters = batch.pop(PARAMETERS_KEY) | self._drawn_on_device.draw_parameters(draw)
        return batch | self.device_chain.apply(batch, parameters, in_step=True)

    def _read_set_for_device(
        self, chain: Chain, reader: SplitReader, keep_on_device: str | bool
    ) -> Batch:
        """Return the whole training set as one batch, or {} if it is not to stay on the device.

        Raise UserError if loader.keep_on_device=true, and the set cannot stay there.
        """
        if not keep_on_device:
            return {}

        is_required = keep_on_device is True
        training_set: Batch = {}
        if not chain.crop and not self.host_chain.steps:
            max_bytes = None if is_required else MAX_AUTO_BYTES_ON_DEVICE
            training_set = reader.read_whole_split(max_bytes)

        if is_required and not training_set:
            raise UserError(
                "loader.keep_on_device=true needs cached examples that all load and already have "
                "their final size, with no crop and no transform of your own. "
                "Set loader.keep_on_device=auto."
            )
        return training_set
