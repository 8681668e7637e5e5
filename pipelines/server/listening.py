"""Listening on a port, and stopping cleanly."""

import signal
import socket

import numpy as np
import uvicorn

from pipelines.core import UserError
from pipelines.inference.batching import predict_batch
from pipelines.inference.loaded import LoadedModel
from pipelines.server.app import build_app
from pipelines.server.limits import Limits

WARM_UP_SIZE = (64, 64)


def bind(host: str, port: int) -> socket.socket:
    """Return a socket that listens at an address. Raise UserError if it cannot be used."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server_socket = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise UserError(
            f"Cannot listen on host={host} port={port}: {cause}. Choose another host= or port=."
        ) from error
    # Connections inherit this. Without it, each answer waits 40 ms for an acknowledgement.
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server_socket


def serve(loaded: LoadedModel, server_socket: socket.socket, limits: Limits) -> None:
    """Answer requests until SIGINT or SIGTERM, and then finish those that are open."""
    app = build_app(loaded, limits)
    _warm_up(loaded)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    # uvicorn raises the signal again when it has stopped. With this handler, that ends nothing.
    signal.signal(signal.SIGTERM, server.handle_exit)

    host, port = server_socket.getsockname()[:2]
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(f"Serving {loaded.name} at {address}  (Ctrl-C stops it)", flush=True)
    server.run([server_socket])


def _warm_up(loaded: LoadedModel) -> None:
    """Predict on blank images, alone and in a batch, so that no request waits for tracing."""
    model, raster = loaded.model, loaded.decoder.raster
    if raster:
        blank = np.zeros((*WARM_UP_SIZE, len(raster.bands)), np.float32)
    else:
        blank = np.zeros((*WARM_UP_SIZE, loaded.decoder.channels), np.uint8)
    style = model.classes[0] if "style" in model.input_names else None
    image = model.prepare(blank, **model.choose_style(style))
    for batch_size in (2, 1):
        predict_batch(model, [image] * batch_size)
