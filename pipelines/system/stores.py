"""An object store's folder, copied into the cache once."""

import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pipelines.console.progress import tracked
from pipelines.core.errors import UserError, missing_extra
from pipelines.system import cache_folder, storage
from pipelines.system.archives import safe_path

SECTION = "stores"
AT_ONCE = 32
SILENCE_SECONDS = 25  # twice this stays within a minute
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
OPTIONS = {
    "s3": {"config_kwargs": {"max_pool_connections": AT_ONCE, "retries": {"max_attempts": 1}}}
}
VERSION_KEYS = ("size", "ETag", "etag", "generation", "LastModified", "mtime", "updated")
SECRET_VARIABLES = re.compile("KEY|SECRET|TOKEN|PASSWORD")


def mirrored(address: str) -> Path:
    """The copy of a folder or of one file. Only what is new or has changed is fetched."""
    address = address.rstrip("/")
    entry = cache_folder.cache_dir() / SECTION / storage.digest([address])
    with _errors_explained(address):
        import fsspec

        options = OPTIONS.get(address.partition(":")[0], {})
        store, root = fsspec.url_to_fs(address, use_listings_cache=False, **options)
        watch = Watch(address)
        [listed] = watch.run([partial(store.find, root, detail=True)], partial(store.exists, root))
    files = {name: about for name, about in listed.items() if not name.endswith("/")}
    if not files:
        raise UserError(f"dataset.root: {address} does not exist, or is empty.")
    above = root.rstrip("/").rpartition("/")[0]
    places = {name: safe_path(entry, name[len(above) :].lstrip("/"), address) for name in files}

    def fetch(name: str) -> None:
        place = places[name]
        place.parent.mkdir(parents=True, exist_ok=True)
        with _errors_explained(f"{address}: {name}"):
            store.get_file(name, str(place), callback=watch.callback())
        # The remote version is the copy's date, so a cut or altered copy is fetched again.
        os.utime(place, (time.time(), _version(files[name])))

    with storage.locked(storage.beside(entry, "lock")):
        for gone in {path for path in entry.rglob("*") if path.is_file()} - set(places.values()):
            gone.unlink()
        stale = [name for name in files if not _is_current(places[name], files[name])]
        list(tracked(watch.run([partial(fetch, name) for name in stale]), "Fetching", len(stale)))
    return entry / root.rstrip("/").rpartition("/")[2]


class Watch:
    """Runs requests side by side, in threads that a silent store cannot keep alive."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.heard = time.monotonic()

    def callback(self) -> Any:
        import fsspec

        return fsspec.Callback(hooks={"heard": self._hear})

    def run(self, requests: Sequence[Callable[[], Any]], probe: Any = None) -> Iterator[Any]:
        """Results as they come. A long listing shows no progress, so `probe` asks for a sign."""
        waiting, done = list(requests)[::-1], queue.SimpleQueue[Any]()

        def work() -> None:
            while True:
                try:
                    request = waiting.pop()
                except IndexError:
                    return
                try:
                    done.put(request())
                except Exception as error:
                    done.put(error)

        for _ in range(min(AT_ONCE, len(requests))):
            threading.Thread(target=work, daemon=True).start()
        try:
            for _ in requests:
                yield self._next(done, probe)
        finally:
            waiting.clear()

    def _next(self, done: "queue.SimpleQueue[Any]", probe: Any) -> Any:
        self._hear()
        while True:
            try:
                found = done.get(timeout=1)
            except queue.Empty:
                if time.monotonic() - self.heard < SILENCE_SECONDS:
                    continue
                if probe is None:
                    told = f"{self.address} has stopped answering. What was fetched is kept."
                    raise UserError(told) from None
                list(self.run([probe]))
                continue
            if isinstance(found, Exception):
                raise found
            return found

    def _hear(self, *_: object, **__: object) -> None:
        self.heard = time.monotonic()


def _version(about: dict[str, Any]) -> int:
    return int(storage.digest(str(about.get(key)) for key in VERSION_KEYS)[:7], 16)


def _is_current(path: Path, about: dict[str, Any]) -> bool:
    return path.is_file() and path.stat().st_mtime == _version(about)


@contextmanager
def _errors_explained(address: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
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
            raise UserError(f"{address} does not exist ({told}).") from None
        if isinstance(error, PermissionError) or "credential" in told.lower():
            mend = "Give keys as the store's own tools take them, such as AWS_ACCESS_KEY_ID."
            raise UserError(
                f"The login to {address} is missing or refused: {told}. {mend}"
            ) from None
        raise UserError(f"Cannot read {address}: {told}") from None
