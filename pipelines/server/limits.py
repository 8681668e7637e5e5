"""The limits that keep a server's memory and waiting times bounded."""

from dataclasses import dataclass

MAX_BATCH_SIZE = 16
# A resize of the shorter side would make a thinner image enormous.
MAX_ASPECT_RATIO = 200
# A client that takes longer to send its image must not keep its place in the queue.
UPLOAD_SECONDS = 60


@dataclass(frozen=True)
class Limits:
    """The limits that a user can set. `pipelines serve --help` explains each one."""

    max_bytes: int = 20_000_000
    max_pixels: int = 64_000_000
    max_queue: int = 64
