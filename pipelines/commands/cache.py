import shutil

from pipelines import storage

SECTIONS = {
    "decoded": "loaded images",
    "indexes": "TFRecord indexes and inflated shards",
    "samples": "built-in samples",
    "downloads": "downloaded data, which clear=true keeps",
}


def cache(*, clear: bool = False) -> None:
    """Usage: pipelines cache [clear=true]

    Shows what the cache holds. What clear=true removes is rebuilt when it is next needed; do not
    clear while runs are training. PIPELINES_CACHE_DIR sets the cache's place.
    """
    print(storage.cache_dir())
    for section, content in SECTIONS.items():
        folder = storage.cache_dir() / section
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        if clear and section != "downloads" and folder.exists():
            shutil.rmtree(folder)
            content += ": cleared"
        print(f"{size / 1e6:>12,.1f} MB  {content}")
