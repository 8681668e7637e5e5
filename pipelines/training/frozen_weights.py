"""The file in which a run's checkpoints share their frozen weights, such as a backbone's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from pipelines.core import UserError
from pipelines.io import storage

MIN_SHARED_BYTES = 1 << 20  # With less, a checkpoint that stands alone is worth the space.


class FrozenWeightsFile:
    """An .npz file that is written once, with each array under a hash of its content.

    A checkpoint keeps any array that the file lacks. So a weight that does change is never lost.
    """

    def __init__(self, path: Path) -> None:
        """Store the file's path. The file need not exist."""
        self.path = path

    def store(self, arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
        """Write the file if it is missing, and return the hash of each array that it holds."""
        if sum(array.nbytes for array in arrays.values()) < MIN_SHARED_BYTES:
            return {}

        hashes = {key: _hash_array(array) for key, array in arrays.items()}
        if not self.path.exists():
            arrays_by_hash: dict[str, Any] = {hashes[key]: array for key, array in arrays.items()}
            with storage.open_atomic_file(self.path) as file:
                np.savez(file, **arrays_by_hash)
        with np.load(self.path) as archive:
            return {key: digest for key, digest in hashes.items() if digest in archive}

    def load(self, hashes: Mapping[str, str]) -> dict[str, np.ndarray]:
        """Return the array for each key's hash. Raise UserError if the file lacks any."""
        if not hashes:
            return {}
        try:
            with np.load(self.path) as archive:
                arrays = {digest: archive[digest] for digest in set(hashes.values())}
            if any(_hash_array(array) != digest for digest, array in arrays.items()):
                raise ValueError("an array has a wrong checksum")
        except Exception as error:  # NumPy and zipfile raise many types for damaged files.
            # A DamagedFileError would make a resuming run set its valid checkpoints aside.
            raise UserError(
                f"{self.path} is missing, damaged or from another run ({error}). The checkpoints "
                "beside it need it, as it holds their frozen weights. Restore it from a backup."
            ) from error
        return {key: arrays[digest] for key, digest in hashes.items()}


def _hash_array(array: np.ndarray) -> str:
    """Return a hash of an array's dtype, shape and values."""
    return xxh3_128_hexdigest(f"{array.dtype}{array.shape}".encode() + array.tobytes())
