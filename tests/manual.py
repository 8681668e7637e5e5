"""Following a page of the manual as its reader would."""

import re
import shlex
import subprocess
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


def follow(block, names, adapt=list):
    """In the current folder. `names` are the page's Python variables so far.

    `adapt` may change the arguments of each `pipelines` command.
    """
    if block.file:
        Path(block.file).parent.mkdir(parents=True, exist_ok=True)
        with open(block.file, "a") as file:
            file.write(block.text + "\n\n" * (block.language == "python"))
    elif block.language == "python":
        exec(block.text, names)
    elif block.language == "sh":
        for line in block.text.splitlines():
            words = shlex.split(line, comments=True)
            if "pipelines" in words:
                start = words.index("pipelines") + 1
                words[start:] = adapt(words[start:])
            if words[0] == "pipelines":
                command(*words[1:])
            else:
                subprocess.run(words, check=True)
