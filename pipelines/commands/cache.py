"""The `pipelines cache` command."""

import re
import shutil
from pathlib import Path

from pipelines.io import cache_folder

# Only names like this are ours, since PIPELINES_CACHE_DIR may hold other files too.
CACHE_ENTRY_NAME = re.compile(r"\.?[0-9a-f]{24}")
SECTION_DESCRIPTIONS = {
    "decoded": "decoded images",
    "indexes": "indexes of shards and tables, and decompressed shards",
    "archives": "unpacked or indexed archives",
    "stores": "copies of files from object stores",
    "samples": "built-in samples",
    "downloads": "downloaded data, which clear=true keeps",
}


def cache(*, clear: bool = False) -> None:
    """Usage: pipelines cache [clear=true]

    Prints the cache's folder and the size of each part of the cache. To use another folder, set
    the environment variable PIPELINES_CACHE_DIR.

      clear=true   delete everything except downloaded data; default: false. What is deleted is
                   rebuilt when it is next needed. Do not clear the cache while runs are training.
    """
    cache_dir = cache_folder.get_cache_dir()
    print(cache_dir)
    for section, description in SECTION_DESCRIPTIONS.items():
        entries = list(cache_dir.glob(f"{section}/*"))
        if section != "downloads":
            entries = [entry for entry in entries if CACHE_ENTRY_NAME.match(entry.name)]
        total_bytes = sum(_count_bytes(entry) for entry in entries)

        if clear and section != "downloads":
            for entry in entries:
                if entry.is_dir():
                    shutil.rmtree(entry)
            description += ": cleared"
        print(f"{total_bytes / 1e6:>12,.1f} MB  {description}")


def _count_bytes(entry: Path) -> int:
    """Return the size of a file, or of all files under a folder. Symbolic links do not count."""
    paths = [entry, *entry.rglob("*")]
    return sum(path.stat().st_size for path in paths if path.is_file() and not path.is_symlink())
