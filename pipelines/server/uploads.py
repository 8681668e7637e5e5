"""Reading the image in a request, within the server's limits."""

import asyncio
from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from pipelines.io.decoding import Decoder
from pipelines.server.limits import MAX_ASPECT_RATIO, UPLOAD_SECONDS

USAGE = "Send an image as the body, or as the only file of a form."


async def read_upload(request: Request, max_bytes: int) -> tuple[bytes, str | None]:
    """Return the bytes of a request's image, and its file name if it came in a form."""
    stated_length = request.headers.get("content-length", "")
    if stated_length.isdecimal():
        _check_length(int(stated_length), max_bytes)

    is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    chunks = _stream_body(request, max_bytes)
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            if is_form:
                return await _read_form(request, chunks)
            return b"".join([chunk async for chunk in chunks]), None
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The image did not arrive within {UPLOAD_SECONDS} s.") from None


def count_pixels(content: bytes, decoder: Decoder) -> int:
    """Return the number of pixels in an image file, from its header where the format allows.

    Raise a `DataError` if it is no image or is over the decoder's limit.
    """
    if not content:
        raise HTTPException(400, f"The request is empty. {USAGE}")
    height, width = decoder.read_size(decoder.open(content))
    decoder.check_size(height, width)
    if max(height, width) > MAX_ASPECT_RATIO * min(height, width):
        cause = f"one side is over {MAX_ASPECT_RATIO} times as long as the other"
        raise HTTPException(413, f"The image is {width}x{height}: {cause}.")
    return height * width


async def _stream_body(request: Request, max_bytes: int) -> AsyncGenerator[bytes, None]:
    """Yield a request's body in chunks, and stop at the limit, since it may state no length."""
    length = 0
    async for chunk in request.stream():
        length += len(chunk)
        _check_length(length, max_bytes)
        yield chunk


async def _read_form(request: Request, chunks: AsyncGenerator[bytes, None]) -> tuple[bytes, str]:
    """Return the bytes and the name of a form's only file, whatever its field is called."""
    try:
        form = await MultiPartParser(request.headers, chunks, max_files=1, max_fields=16).parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The form cannot be read ({error}). {USAGE}") from error
    try:
        for key, value in form.multi_items():
            if not isinstance(value, UploadFile) and key in ("threshold", "style"):
                raise HTTPException(400, f"Give {key} in the address, as in /predict?{key}=VALUE.")
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                return await value.read(), value.filename or ""
        raise HTTPException(400, f"The form has no file. {USAGE}")
    finally:
        await form.close()


def _check_length(length: int, max_bytes: int) -> None:
    """Refuse a request that has over `max_bytes` bytes."""
    if length > max_bytes:
        raise HTTPException(413, f"The request is over {max_bytes:,} bytes (max_bytes).")
