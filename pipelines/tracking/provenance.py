"""The software that a run was made with: Python, the platform, the git commit and packages."""

import functools
import importlib.metadata
import platform
import subprocess
from pathlib import Path
from typing import Any


def collect_provenance() -> dict[str, Any]:
    """Return this process's Python version, platform, git state and package versions."""
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "git": _read_git_state(Path.cwd()) or _read_git_state(Path(__file__).parent),
        "packages": _list_package_versions(),
    }


@functools.cache
def _list_package_versions() -> dict[str, str]:
    """Return the version of every installed package, sorted by name."""
    packages = (distribution.metadata for distribution in importlib.metadata.distributions())
    versions = [(package["Name"], package["Version"]) for package in packages if "Name" in package]
    return dict(sorted(versions))


def _read_git_state(folder: Path) -> dict[str, Any] | None:
    """Return the folder's git commit and whether tracked files differ, or None if git fails."""

    def run_git(*arguments: str) -> str:
        """Run a git command in the folder, and return its output."""
        command = ["git", "-C", str(folder), *arguments]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    try:
        commit = run_git("rev-parse", "HEAD")
        changed_files = run_git("status", "-s", "-uno")
    except (OSError, subprocess.CalledProcessError):
        return None
    return {"commit": commit, "dirty": bool(changed_files)}
