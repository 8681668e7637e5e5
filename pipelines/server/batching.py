"""The queue of a server's requests, and the thread that answers them in batches."""

import base64
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipelines.core import Batch
from pipelines.core.parallel import count_cores
from pipelines.inference.batching import predict_batch
from pipelines.io.decoding import Decoder
from pipelines.server.limits import MAX_BATCH_SIZE
from pipelines.standalone.model import Model, Prepared
from pipelines.standalone.thresholds import Threshold


@dataclass
class Request:
    """One image that waits for its prediction. It is decoded only when its batch begins."""

    content: bytes
    pixel_count: int
    threshold: Threshold | None
    conditions: Batch  # the model's other inputs
    result: Future[dict[str, Any]] = field(default_factory=Future)


class Batcher:
    """Answers requests in order. Those that arrive while a batch runs form the next batch.

    So a lone request never waits for others. A batch's images have at most `max_pixels` in all.
    """

    def __init__(self, model: Model, decoder: Decoder, max_pixels: int) -> None:
        """Prepare an empty queue. No thread starts before the first request."""
        self.model = model
        self.decoder = decoder
        self.max_pixels = max_pixels
        self.request_count = 0
        self.batch_count = 0
        self._waiting: deque[Request] = deque()
        self._batch_thread = ThreadPoolExecutor(1)
        self._image_threads = ThreadPoolExecutor(min(count_cores(), MAX_BATCH_SIZE))

    def submit(self, request: Request) -> Future[dict[str, Any]]:
        """Queue a request, and return the future of its JSON."""
        self._waiting.append(request)
        self._batch_thread.submit(self._answer_next_batch)
        return request.result

    def close(self) -> None:
        """Answer the requests that are left, and stop the threads."""
        self._batch_thread.shutdown()
        self._image_threads.shutdown()

    def _answer_next_batch(self) -> None:
        """Answer the oldest waiting requests, unless an earlier batch has taken them all."""
        requests = self._take_batch()
        results = zip(requests, self._image_threads.map(self._prepare, requests), strict=True)
        prepared = [(request, image) for request, image in results if image]
        if not prepared:
            return

        self.request_count += len(prepared)
        self.batch_count += 1
        requests = [request for request, _ in prepared]
        try:
            predictions = predict_batch(self.model, [image for _, image in prepared])
            for request, record in zip(
                requests, self._image_threads.map(self._to_json, predictions), strict=True
            ):
                request.result.set_result(record)
        except Exception as error:  # No client may be left waiting, whatever went wrong.
            for request in requests:
                if not request.result.done():
                    request.result.set_exception(error)

    def _take_batch(self) -> list[Request]:
        """Remove the oldest requests from the queue, as many as a batch may hold."""
        requests: list[Request] = []
        pixel_count = 0
        while self._waiting and len(requests) < MAX_BATCH_SIZE:
            pixel_count += self._waiting[0].pixel_count
            if requests and pixel_count > self.max_pixels:
                break
            request = self._waiting.popleft()
            if request.result.set_running_or_notify_cancel():
                requests.append(request)
        return requests

    def _prepare(self, request: Request) -> Prepared | None:
        """Decode and preprocess a request's image. If that fails, only this request does."""
        try:
            pixels = self.decoder.decode(request.content)
            return self.model.prepare(pixels, request.threshold, **request.conditions)
        except Exception as error:
            request.result.set_exception(error)
            return None

    def _to_json(self, outputs: Batch) -> dict[str, Any]:
        """Return one prediction as plain values, with each image as a file in base64."""

        def to_base64(name: str, pixels: np.ndarray) -> str:
            """Return an output's PNG file, or its .npy file if it has floats, in base64."""
            return base64.b64encode(self.model.encode_image(name, pixels)[0]).decode()

        return self.model.to_json(outputs, to_base64)
