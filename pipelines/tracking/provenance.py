"""What a run was made with."""

import functools
import importlib.metadata
import platform
import subprocess
from pathlib import Path
from typing import Any


def provenance() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "git": _git_state(Path.cwd()) or _git_state(Path(__file__).parent),
        "packages": _packages(),
    }


@functools.cache
def _packages() -> dict[str, str]:
    found = (each.metadata for each in importlib.metadata.distributions())
    return dict(sorted((each["Name"], each["Version"]) for each in found if "Name" in each))


def _git_state(folder: Path) -> dict[str, Any] | None:
    def git(*arguments: str) -> str:
        command = ["git", "-C", str(folder), *arguments]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    try:
        return {"commit": git("rev-parse", "HEAD"), "dirty": bool(git("status", "-s", "-uno"))}
    except (OSError, subprocess.CalledProcessError):
        return None
