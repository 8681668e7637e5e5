"""Test helpers that start `pipelines serve` on loopback, and open pages in a real browser."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import sync_playwright

# With these, Chromium itself contacts no other machine.
BROWSER_FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run", "--disable-gpu"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def served(folder, *options):
    """Yield a client of a new server. The client's `process` is the server's."""
    command = [sys.executable, "-m", "pipelines", "serve", f"run={folder}", "port=0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
                client.process = process
                yield client
        finally:
            process.kill()


@contextmanager
def browser_page(width=1200):
    """Yield a page. On leaving, require that it had no error and asked no other machine."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=BROWSER_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": 800})
        errors, addresses = [], []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: addresses.append(request.url))
        yield page
        browser.close()
    assert errors == []
    assert all(url.startswith(("http://127.0.0.1", "blob:", "data:", "file:")) for url in addresses)
