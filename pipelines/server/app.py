"""The server's routes: /predict, /health, the page at /, and the API's description at /docs."""

import asyncio
import importlib.metadata
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from typing import Annotated, Any

import fastapi
from fastapi import FastAPI, HTTPException, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse

from pipelines.config.instantiate import validate_value
from pipelines.core import DataError, UserError
from pipelines.core.fields.mask import CLASS_COLOURS
from pipelines.core.settings import ThresholdOption
from pipelines.inference.loaded import LoadedModel
from pipelines.output_types import get_type_name
from pipelines.server import uploads
from pipelines.server.batching import Batcher, Request
from pipelines.server.limits import Limits
from pipelines.standalone.dense import VOC_PALETTE
from pipelines.standalone.thresholds import Threshold
from pipelines.tracking.pages import render_page

BINARY = {"type": "string", "format": "binary"}
IMAGE_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": BINARY},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": BINARY}}},
    },
}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body is no readable image, or an option does not suit the model."},
    408: {"description": "The image took too long to arrive."},
    413: {"description": "The image is past the limit of bytes or pixels, which /health states."},
    422: {"description": "The threshold is not a number from 0 to 1."},
    503: {"description": "The queue is full. Try again after the seconds in Retry-After."},
}
# The pages load nothing from elsewhere, and the browser enforces that.
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' data: blob:; base-uri 'none'"
}


class PredictionService:
    """The state behind the routes: a model, its queue and its limits."""

    def __init__(self, loaded: LoadedModel, limits: Limits) -> None:
        """Prepare to answer requests with a model. Raise UserError if it takes no image."""
        if "images" not in loaded.model.input_names:
            raise UserError("This model takes no image, so it cannot be served. Use `predict`.")
        self.loaded = loaded
        self.model = loaded.model
        self.limits = limits
        self.decoder = replace(loaded.decoder, max_pixels=limits.max_pixels)
        self.batcher = Batcher(self.model, self.decoder, limits.max_pixels)
        self.open_requests = 0
        # Some formats are decoded whole to find their size, so few may be opened at once.
        self._opening = asyncio.Semaphore(2)

    async def predict(
        self,
        request: fastapi.Request,
        threshold: Annotated[
            str | None,
            Query(
                description="The lowest score of a tag, pixel or box: 0.3, or {cat:0.2,dog:0.5}."
            ),
        ] = None,
        style: Annotated[str | None, Query(description="For glyphs: the style to draw.")] = None,
    ) -> JSONResponse:
        """Return the prediction for one image, which is the body or the only file of a form.

        Positions are pixels of the upright image. A mask or an image is a PNG file in base64.
        """
        # A request counts from before its upload, so that uploads too take bounded memory.
        if self.open_requests >= self.limits.max_queue:
            message = f"The queue is full, with {self.open_requests} requests (max_queue)."
            raise HTTPException(503, message, {"Retry-After": "1"})

        self.open_requests += 1
        try:
            min_score = _parse_threshold(threshold)
            self.model.check_options(min_score, None)
            conditions = self.model.choose_style(style)
            content, file_name = await uploads.read_upload(request, self.limits.max_bytes)
            async with self._opening:
                pixel_count = await run_in_threadpool(uploads.count_pixels, content, self.decoder)
            result = self.batcher.submit(Request(content, pixel_count, min_score, conditions))
            return JSONResponse({"path": file_name} | await asyncio.wrap_future(result))
        except DataError as error:
            status = 413 if error.kind == "over a limit" else 400
            cause = error.cause.replace("dataset.max_pixels", "max_pixels")
            raise HTTPException(status, f"The image cannot be used: {cause}") from error
        except UserError as error:
            raise HTTPException(400, str(error)) from error
        finally:
            self.open_requests -= 1

    async def health(self) -> dict[str, Any]:
        """Return the server's status, its model's classes, its limits and its counts so far."""
        return {
            "status": "ok",
            "model": self.loaded.name,
            "output_type": get_type_name(type(self.loaded.output_type)),
            "classes": list(self.model.classes),
            "threshold": self.loaded.default_threshold,
            "limits": asdict(self.limits),
            "open_requests": self.open_requests,
            "predictions": self.batcher.request_count,
            "batches": self.batcher.batch_count,
        }

    async def show_page(self) -> HTMLResponse:
        """Return the page on which to try the model."""
        settings = await self.health() | {
            "takesThreshold": self.model.takes_threshold,
            "takesStyle": "style" in self.model.input_names,
            "colours": CLASS_COLOURS.tolist(),
            "maskPalette": VOC_PALETTE.tolist(),
        }
        page = render_page("serve.html", title=self.loaded.name, settings=settings)
        return HTMLResponse(page, headers=PAGE_HEADERS)


def _parse_threshold(text: str | None) -> Threshold | None:
    """Return the threshold that a request gives, or refuse the request if that is malformed."""
    try:
        return validate_value(text, ThresholdOption | None, "threshold")
    except UserError as error:
        raise HTTPException(422, str(error)) from error


def build_app(loaded: LoadedModel, limits: Limits) -> FastAPI:
    """Return the web application that serves a model."""
    service = PredictionService(loaded, limits)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        """Stop the batcher's threads when the server stops."""
        yield
        service.batcher.close()

    # FastAPI's own page for the API loads its code from the internet.
    version = importlib.metadata.version("image-pipelines")
    app = FastAPI(
        title=loaded.name, version=version, lifespan=lifespan, docs_url=None, redoc_url=None
    )

    async def show_api() -> HTMLResponse:
        """Return a page that shows /openapi.json."""
        page = render_page("api.html", title=f"API of {loaded.name}", api=app.openapi())
        return HTMLResponse(page, headers=PAGE_HEADERS)

    body = {"requestBody": IMAGE_BODY}
    app.post("/predict", openapi_extra=body, responses=ERROR_RESPONSES)(service.predict)
    app.get("/health")(service.health)
    app.get("/", include_in_schema=False)(service.show_page)
    app.get("/docs", include_in_schema=False)(show_api)
    return app
