"""An object store's folder, as a snapshot in the cache.

Each version of an object is fetched once, to objects/. A snapshot is a tree of links to those,
named by the listing that it shows, so no later command changes it under a running one.
"""

import hashlib
import math
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from pipelines.core.errors import UserError, missing_extra
from pipelines.core.terminal import tracked
from pipelines.io import archives, cache_folder, storage

AT_ONCE = 32
ATTEMPTS = 5
SILENCE_SECONDS = 10  # a store that stays silent gets about three such waits
SAME_DATE_SECONDS = 5  # a web server's dates cannot tell two changes this close apart
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "updated")
SECRET_VARIABLES = re.compile("KEY|SECRET|TOKEN|PASSWORD")
IN_ARCHIVE = re.compile(rf"(?i)(.*://.+?/.*?(?:{'|'.join(map(re.escape, archives.ENDINGS))}))/(.+)")
Details = dict[str, Any]


def mirrored(address: str) -> Path:
    """The copy of a folder, of one file, or of the archive in which the address lies."""
    address = address.rstrip("/")
    if (inner := IN_ARCHIVE.fullmatch(address)) and Store(inner[1]).is_file():
        return Store(inner[1]).snapshot() / inner[2]
    return Store(address).snapshot()


class Store:
    def __init__(self, address: str) -> None:
        self.address, self.is_web = address, address.startswith("http")
        self.entry = cache_folder.cache_dir() / "stores" / storage.digest([address])
        self.has_failed = threading.Event()
        self.files, self.root = self._asked(self._opened)

    def is_file(self) -> bool:
        return self.root in self._asked(self._listing)

    def snapshot(self) -> Path:
        if not (listing := self._asked(self._listing)):
            raise UserError(f"dataset.root: {self.address} does not exist, or is empty.")
        above, _, top = self.root.rpartition("/")
        plain = unquote if self.is_web else str
        names = [plain(name[len(above) :].lstrip("/")) for name in listing]
        with cache_folder.room_explained(), storage.locked(storage.beside(self.entry, "lock")):
            (self.entry / "objects").mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor(AT_ONCE) as pool:
                copies = list(
                    tracked(pool.map(self._copy, listing.items()), "Fetching", len(names))
                )
            folder = self.entry / storage.digest([names, [copy.name for copy in copies]])
            for name, copy in zip(names, copies, strict=True):
                if not (link := archives.safe_path(folder, name, self.address)).is_symlink():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(os.path.relpath(copy, link.parent))
        return folder / plain(top)

    def _opened(self) -> Any:
        import fsspec

        options: Details = {"use_listings_cache": False}
        if self.address.startswith("s3"):
            limits = dict.fromkeys(("connect_timeout", "read_timeout"), SILENCE_SECONDS)
            retries = {"max_pool_connections": AT_ONCE, "retries": {"total_max_attempts": 1}}
            options["config_kwargs"] = limits | retries
        elif self.address.startswith(("http", "gs", "gcs")):
            from aiohttp import ClientTimeout

            limit = ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
            options |= {"client_kwargs": {"timeout": limit}} if self.is_web else {}
            options |= {} if self.is_web else {"requests_timeout": limit}
        files, root = fsspec.url_to_fs(self.address, **options)
        files.retries = 1  # or its attempts would multiply ours
        return files, root.rstrip("/")

    def _listing(self) -> dict[str, Details]:
        """Without the objects that only mark a folder."""
        if self.is_web:
            return self._on_the_web(self.root)
        found = self.files.find(self.root, detail=True)
        marks = {str(above) for name in found for above in PurePosixPath(name).parents}
        kept = (name for name in found if not name.endswith(("/", "_$folder$")))
        return {name: found[name] for name in sorted(kept) if name not in marks}

    def _on_the_web(self, url: str) -> dict[str, Details]:
        """A file, or all that an index page links to below itself."""
        try:
            about = self.files.info(url)
        except FileNotFoundError as error:  # which it calls any failure
            raise (error.__cause__ or error) from None
        if about.get("mimetype") != "text/html" or url.endswith((".html", ".htm")):
            return {url: about}
        links = self.files.ls(url.rstrip("/") + "/", detail=False)
        below = (link for link in links if not re.search(r"[?#]|/\.\.?(/|$)", link[len(url) - 1 :]))
        found = (self._on_the_web(link) for link in below if link.rstrip("/") != url.rstrip("/"))
        return {name: details for each in found for name, details in each.items()}

    def _copy(self, listed: tuple[str, Details]) -> Path:
        """Named by its version, or by its content where the store gives none that is sure."""
        name, about = listed
        version = [str(about[key]) for key in VERSION_KEYS if key in about]
        if date := about.get("Last-Modified"):
            version *= time.time() - parsedate_to_datetime(date).timestamp() > SAME_DATE_SECONDS
        copy = self.entry / "objects" / storage.digest([name, about.get("size"), version])
        if version and copy.exists() and about.get("size") in (None, copy.stat().st_size):
            return copy
        fetched = storage.beside(copy, "partial")
        try:
            self._asked(partial(self.files.get_file, name, str(fetched)), f" ({name})")
            if not version:
                with fetched.open("rb") as file:
                    content = hashlib.file_digest(file, "sha1").hexdigest()
                copy = copy.with_name(storage.digest([name, content]))
                if copy.exists() and copy.stat().st_size == fetched.stat().st_size:
                    return copy
            return fetched.replace(copy)
        finally:
            fetched.unlink(missing_ok=True)

    def _asked(self, request: Callable[[], Any], about: str = "") -> Any:
        deadline, attempt = math.inf, 0
        while True:
            try:
                return request()
            except Exception as error:  # each store's client has its own types
                told, may_pass = _explained(error, self.address + about)
                deadline = min(deadline, time.monotonic() + 1.5 * SILENCE_SECONDS)
                is_last = (attempt := attempt + 1) == ATTEMPTS or time.monotonic() > deadline
                if not may_pass or is_last or self.has_failed.wait(attempt / 4):
                    self.has_failed.set()  # so that the other threads try no more
                    raise UserError(told) from None


def _explained(error: Exception, address: str) -> tuple[str, bool]:
    """And whether it may pass. A fault of this machine's disk is raised as it is."""
    if isinstance(error, OSError) and error.errno in storage.NO_ROOM:
        raise error
    if isinstance(error, ImportError):
        extra = EXTRAS.get(address.partition(":")[0])
        return missing_extra(address, extra) if extra else f"{address}: {error}", False
    told, status = str(error) or type(error).__name__, getattr(error, "status", None)
    for name, value in os.environ.items():
        if SECRET_VARIABLES.search(name) and len(value) > 7:
            told = told.replace(value, f"${name}")
    if isinstance(error, FileNotFoundError) or status == 404:
        return f"{address} does not exist ({told}).", False
    if isinstance(error, PermissionError) or status in (401, 403) or "credential" in told.lower():
        mend = "Give keys as the store's own tools take them, such as AWS_ACCESS_KEY_ID."
        return f"The login to {address} is missing or refused: {told}. {mend}", False
    if "timeout" in f"{error!r} {error.__cause__!r}".lower():
        silence = f"it sent nothing for {SILENCE_SECONDS} s, again and again"
        return f"{address} has stopped answering: {silence}. What was fetched is kept.", True
    return f"Cannot read {address}: {told}", not isinstance(error, ValueError)
