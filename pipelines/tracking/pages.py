"""Self-contained HTML pages, in which users' text stays text."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from pipelines.io import storage


def write_page(path: Path, **values: object) -> None:
    """From the template of the same name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipelines.tracking"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _cell
    storage.write_text(path, environment.get_template(path.name).render(**values))


def data_url(picture: Image.Image, lossless: bool = False) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "WEBP", quality=80, lossless=lossless)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _cell(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else value
