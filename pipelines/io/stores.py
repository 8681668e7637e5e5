"""An object store's folder, copied into the cache once."""

import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipelines.core.errors import UserError, missing_extra
from pipelines.core.terminal import tracked
from pipelines.io import cache_folder, storage
from pipelines.io.archives import safe_path

AT_ONCE = 32
SILENCE_SECONDS = 8  # s3fs tries five times, which stays within a minute
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
VERSION_KEYS = ("size", "ETag", "etag", "generation", "LastModified", "mtime", "updated")
SECRET_VARIABLES = re.compile("KEY|SECRET|TOKEN|PASSWORD")


def mirrored(address: str) -> Path:
    """The copy of a folder or of one file. Only what is new or has changed is fetched."""
    address = address.rstrip("/")
    entry = cache_folder.cache_dir() / "stores" / storage.digest([address])
    with _errors_explained(address):
        store, root = _opened(address)
        files = {k: v for k, v in store.find(root, detail=True).items() if not k.endswith("/")}
    if not files:
        raise UserError(f"dataset.root: {address} does not exist, or is empty.")
    above, _, name = root.rstrip("/").rpartition("/")
    places = {each: safe_path(entry, each[len(above) :].lstrip("/"), address) for each in files}

    def fetch(name: str) -> None:
        # The remote version is the copy's date, so a cut or altered copy is fetched again.
        version = int(storage.digest(str(files[name].get(key)) for key in VERSION_KEYS)[:7], 16)
        if not (place := places[name]).is_file() or place.stat().st_mtime != version:
            place.parent.mkdir(parents=True, exist_ok=True)
            with _errors_explained(f"{address}: {name}"):
                store.get_file(name, str(place))
            os.utime(place, (time.time(), version))

    with storage.locked(storage.beside(entry, "lock")), ThreadPoolExecutor(AT_ONCE) as pool:
        for gone in {path for path in entry.rglob("*") if path.is_file()} - set(places.values()):
            gone.unlink()
        list(tracked(pool.map(fetch, files), "Fetching", len(files)))
    return entry / name


def _opened(address: str) -> Any:
    import fsspec

    limits = dict.fromkeys(("connect_timeout", "read_timeout"), SILENCE_SECONDS)
    client = {"max_pool_connections": AT_ONCE, "retries": {"total_max_attempts": 1}, **limits}
    options = {"config_kwargs": client} if address.startswith("s3") else {}
    return fsspec.url_to_fs(address, use_listings_cache=False, **options)


@contextmanager
def _errors_explained(address: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        extra = EXTRAS.get(address.partition(":")[0])
        raise UserError(missing_extra(address, extra) if extra else f"{address}: {error}") from None
    except Exception as error:  # each store's client has its own types
        if isinstance(error, OSError) and error.filename and error.errno:  # this machine's disk
            raise
        told = str(error)
        for name, value in os.environ.items():
            if SECRET_VARIABLES.search(name) and len(value) > 7:
                told = told.replace(value, f"${name}")
        if isinstance(error, FileNotFoundError):
            told = f"{address} does not exist ({told})."
        elif isinstance(error, PermissionError) or "credential" in told.lower():
            mend = "Give keys as the store's own tools take them, such as AWS_ACCESS_KEY_ID."
            told = f"The login to {address} is missing or refused: {told}. {mend}"
        elif "timeout" in f"{error!r}".lower():
            told = f"{address} has stopped answering. What was fetched is kept."
        else:
            told = f"Cannot read {address}: {told}"
        raise UserError(told) from None
