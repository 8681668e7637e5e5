"""Following a page of the manual as its reader would."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.driving import command

BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```')


@dataclass
class Block:
    language: str
    file: str
    text: str


def blocks(page):
    return [Block(*found) for found in BLOCK.findall(page.read_text())]


def follow(block, names, run=command):
    """In the current folder. `names` are the page's Python variables so far."""
    if block.file:
        Path(block.file).parent.mkdir(parents=True, exist_ok=True)
        with open(block.file, "a") as file:
            file.write(block.text + "\n\n" * (block.language == "python"))
    elif block.language == "python":
        exec(block.text, names)
    elif block.language == "sh":
        for line in block.text.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "pipelines":
                run(*arguments)
            else:
                program = sys.executable if program == "python" else program
                print(subprocess.check_output([program, *arguments], text=True), end="")
