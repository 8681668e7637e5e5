"""Downloading a folder from an object store or a web server, as a snapshot in the cache.

Each version of an object is downloaded once, to objects/. A snapshot is a tree of symlinks to those
files. It is named after the listing that it shows, so a later command cannot change it while an
earlier one is still reading it.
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

from pipelines.core.errors import UserError, describe_missing_extra
from pipelines.core.terminal import track_progress
from pipelines.io import archives, cache_folder, storage

PARALLEL_DOWNLOADS = 32
MAX_ATTEMPTS = 5
TIMEOUT_SECONDS = 10  # A store that sends nothing gets about three such waits.
# A web server's dates cannot tell two changes apart if they are this close together.
DATE_RESOLUTION_SECONDS = 5
EXTRAS_BY_SCHEME = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "updated")
SECRET_VARIABLE_NAME = re.compile("KEY|SECRET|TOKEN|PASSWORD")
# The groups are an archive's URL and a path inside that archive.
PATH_IN_ARCHIVE = re.compile(
    rf"(?i)(.*://.+?/.*?(?:{'|'.join(map(re.escape, archives.ARCHIVE_EXTENSIONS))}))/(.+)"
)
ObjectInfo = dict[str, Any]  # This is what fsspec reports about one object.


def download_to_cache(url: str) -> Path:
    """Download the folder or the file at a URL to the cache, and return its local path.

    For a URL that leads into an archive, return the same path inside the downloaded archive.
    """
    url = url.rstrip("/")
    if match := PATH_IN_ARCHIVE.fullmatch(url):
        archive_url, inner_path = match.groups()
        if RemoteRoot(archive_url).is_file():
            return RemoteRoot(archive_url).download_snapshot() / inner_path
    return RemoteRoot(url).download_snapshot()


class RemoteRoot:
    """A folder or a file in an object store or on a web server. Failures raise a `UserError`."""

    def __init__(self, url: str) -> None:
        """Choose the cache folder and the file system for a remote dataset's URL."""
        self.url = url
        self.is_web = url.startswith("http")
        self.cache_entry = cache_folder.get_cache_dir() / "stores" / storage.compute_digest([url])
        self.has_failed = threading.Event()
        self.filesystem, self.remote_path = self._call_with_retries(self._connect)

    def is_file(self) -> bool:
        """Return whether the URL names one object, and not a folder."""
        return self.remote_path in self._call_with_retries(self._list_objects)

    def download_snapshot(self) -> Path:
        """Download the objects that are new or changed, and return the URL's path in a snapshot."""
        listing = self._call_with_retries(self._list_objects)
        if not listing:
            raise UserError(f"dataset.root: {self.url} does not exist, or is empty.")

        parent, _, root_name = self.remote_path.rpartition("/")
        names = [name[len(parent) :].lstrip("/") for name in listing]
        if self.is_web:
            names = [unquote(name) for name in names]
            root_name = unquote(root_name)

        lock_file = storage.get_hidden_sibling(self.cache_entry, "lock")
        with cache_folder.explain_full_disk(), storage.hold_lock(lock_file):
            (self.cache_entry / "objects").mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
                downloads = pool.map(self._download_object, listing.keys(), listing.values())
                local_files = list(track_progress(downloads, "Fetching", len(names)))
            snapshot = self._link_snapshot(names, local_files)
        return snapshot / root_name

    def _link_snapshot(self, names: list[str], local_files: list[Path]) -> Path:
        """Make a folder in which each name is a symlink to its downloaded file, and return it."""
        snapshot = self.cache_entry / storage.compute_digest(
            [names, [file.name for file in local_files]]
        )
        for name, local_file in zip(names, local_files, strict=True):
            link = archives.join_safely(snapshot, name, self.url)
            if not link.is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.relpath(local_file, link.parent))
        return snapshot

    def _connect(self) -> tuple[Any, str]:
        """Return an fsspec file system for the URL, with our timeouts, and the URL's path in it."""
        import fsspec

        options: dict[str, Any] = {"use_listings_cache": False}
        if self.url.startswith("s3"):
            options["config_kwargs"] = {
                "connect_timeout": TIMEOUT_SECONDS,
                "read_timeout": TIMEOUT_SECONDS,
                "max_pool_connections": PARALLEL_DOWNLOADS,
                "retries": {"total_max_attempts": 1},
            }
        elif self.url.startswith(("http", "gs", "gcs")):
            from aiohttp import ClientTimeout

            timeout = ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
            if self.is_web:
                options["client_kwargs"] = {"timeout": timeout}
            else:
                options["requests_timeout"] = timeout

        filesystem, remote_path = fsspec.url_to_fs(self.url, **options)
        filesystem.retries = 1  # Otherwise its attempts would multiply ours.
        return filesystem, remote_path.rstrip("/")

    def _list_objects(self) -> dict[str, ObjectInfo]:
        """Return each object under the URL by its name, without those that only mark a folder."""
        if self.is_web:
            return self._list_web_files(self.remote_path)

        objects = self.filesystem.find(self.remote_path, detail=True)
        folders = {str(parent) for name in objects for parent in PurePosixPath(name).parents}
        return {
            name: objects[name]
            for name in sorted(objects)
            if not name.endswith(("/", "_$folder$")) and name not in folders
        }

    def _list_web_files(self, url: str) -> dict[str, ObjectInfo]:
        """Return the file at a URL, or all the files that an index page links to below itself."""
        try:
            info = self.filesystem.info(url)
        except FileNotFoundError as error:  # fsspec raises this for any failure.
            raise (error.__cause__ or error) from None
        if info.get("mimetype") != "text/html" or url.endswith((".html", ".htm")):
            return {url: info}

        files = {}
        for link in self.filesystem.ls(url.rstrip("/") + "/", detail=False):
            has_query_or_dots = re.search(r"[?#]|/\.\.?(/|$)", link[len(url) - 1 :])
            if not has_query_or_dots and link.rstrip("/") != url.rstrip("/"):
                files.update(self._list_web_files(link))
        return files

    def _download_object(self, name: str, info: ObjectInfo) -> Path:
        """Return the local copy of an object, and download it unless that version is cached.

        The copy is named by the object's version, or by its content if there is no reliable one.
        """
        version = _get_reliable_version(info)
        size = info.get("size")
        local_file = self.cache_entry / "objects" / storage.compute_digest([name, size, version])
        if version and local_file.exists() and size in (None, local_file.stat().st_size):
            return local_file

        scratch = storage.get_hidden_sibling(local_file, "partial")
        try:
            download = partial(self.filesystem.get_file, name, str(scratch))
            self._call_with_retries(download, f" ({name})")
            if not version:
                with scratch.open("rb") as file:
                    content_hash = hashlib.file_digest(file, "sha1").hexdigest()
                local_file = local_file.with_name(storage.compute_digest([name, content_hash]))
                if local_file.exists() and local_file.stat().st_size == scratch.stat().st_size:
                    return local_file
            return scratch.replace(local_file)
        finally:
            scratch.unlink(missing_ok=True)

    def _call_with_retries(self, request: Callable[[], Any], detail: str = "") -> Any:
        """Return `request()`, retrying after temporary errors, or raise a `UserError`.

        In the message, `detail` follows the URL.
        """
        deadline = math.inf
        attempt = 0
        while True:
            try:
                return request()
            except Exception as error:  # Each store's client has its own error types.
                message, is_temporary = _explain_error(error, self.url + detail)
                attempt += 1
                deadline = min(deadline, time.monotonic() + 1.5 * TIMEOUT_SECONDS)
                is_last_attempt = attempt == MAX_ATTEMPTS or time.monotonic() > deadline

                # The wait is the pause before a retry. It ends early if another thread gives up.
                if not is_temporary or is_last_attempt or self.has_failed.wait(attempt / 4):
                    self.has_failed.set()
                    raise UserError(message) from None


def _get_reliable_version(info: ObjectInfo) -> list[str]:
    """Return the values that identify an object's version, or [] if they cannot be trusted."""
    if date := info.get("Last-Modified"):
        age_seconds = time.time() - parsedate_to_datetime(date).timestamp()
        if age_seconds <= DATE_RESOLUTION_SECONDS:
            return []
    return [str(info[key]) for key in VERSION_KEYS if key in info]


def _explain_error(error: Exception, url: str) -> tuple[str, bool]:
    """Return a message for a store's error, and whether a retry may succeed.

    An error from a full local disk is raised again unchanged.
    """
    if isinstance(error, OSError) and error.errno in storage.NO_SPACE_ERRNOS:
        raise error
    if isinstance(error, ImportError):
        extra = EXTRAS_BY_SCHEME.get(url.partition(":")[0])
        message = describe_missing_extra(url, extra) if extra else f"{url}: {error}"
        return message, False

    reason = _hide_secrets(str(error) or type(error).__name__)
    status = getattr(error, "status", None)
    if isinstance(error, FileNotFoundError) or status == 404:
        return f"{url} does not exist ({reason}).", False
    if isinstance(error, PermissionError) or status in (401, 403) or "credential" in reason.lower():
        message = (
            f"The login to {url} is missing or refused: {reason}. "
            "Set the credentials as for the store's own tools, such as in AWS_ACCESS_KEY_ID."
        )
        return message, False
    if "timeout" in f"{error!r} {error.__cause__!r}".lower():
        message = (
            f"{url} has stopped answering: it sent nothing for {TIMEOUT_SECONDS} s, several times. "
            "Run the command again to continue. The files that were downloaded are kept."
        )
        return message, True
    return f"Cannot read {url}: {reason}", not isinstance(error, ValueError)


def _hide_secrets(text: str) -> str:
    """Replace the value of each secret environment variable in a text with `$NAME`."""
    for name, value in os.environ.items():
        if SECRET_VARIABLE_NAME.search(name) and len(value) > 7:
            text = text.replace(value, f"${name}")
    return text
