"""Rendering of self-contained HTML pages, with all text from users escaped."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image

from pipelines.io import storage


def write_page(path: Path, **values: object) -> None:
    """Render the template that has the same file name as `path`, and write the page there."""
    storage.write_text(path, render_page(path.name, **values))


def render_page(template: str, **values: object) -> str:
    """Return the HTML of a template in templates/, filled with the values."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipelines.tracking"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_cell"] = _format_cell
    environment.filters["sort_key"] = _format_sort_key
    return environment.get_template(template).render(**values)


def to_data_url(picture: Image.Image, lossless: bool = False) -> str:
    """Return the picture as a WebP data URL, to embed in a page."""
    buffer = io.BytesIO()
    picture.save(buffer, "WEBP", quality=80, lossless=lossless)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _format_sort_key(value: object) -> Markup:
    """Return the attribute by which a cell sorts, so that rounding does not make numbers equal."""
    return Markup(' data-sort="{}"').format(value) if isinstance(value, float) else Markup()


def _format_cell(value: object) -> object:
    """Return a float as text with four significant digits, and any other value unchanged."""
    return f"{value:.4g}" if isinstance(value, float | np.floating) else value
