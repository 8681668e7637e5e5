import re
import shutil
from pathlib import Path

from pipelines.io import cache_folder

OURS = re.compile(r"\.?[0-9a-f]{24}")  # PIPELINES_CACHE_DIR may hold other things
SECTIONS = {
    "decoded": "loaded images",
    "indexes": "indexes of shards and tables, and inflated shards",
    "archives": "opened archives",
    "stores": "copies of object stores' files",
    "samples": "built-in samples",
    "downloads": "downloaded data, which clear=true keeps",
}


def cache(*, clear: bool = False) -> None:
    """Usage: pipelines cache [clear=true]

    Shows what the cache holds. What clear=true removes is rebuilt when it is next needed; do not
    clear while runs are training. PIPELINES_CACHE_DIR sets the cache's place.
    """
    print(cache_folder.cache_dir())
    for section, content in SECTIONS.items():
        found = cache_folder.cache_dir().glob(f"{section}/*")
        entries = [each for each in found if section == "downloads" or OURS.match(each.name)]
        files = (path for entry in entries for path in (entry, *entry.rglob("*")))
        size = sum(
            path.stat().st_size for path in files if path.is_file() and not path.is_symlink()
        )
        if clear and section != "downloads":
            for entry in filter(Path.is_dir, entries):
                shutil.rmtree(entry)
            content += ": cleared"
        print(f"{size / 1e6:>12,.1f} MB  {content}")
