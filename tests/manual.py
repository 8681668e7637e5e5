"""Following a page of the manual as its reader would."""

import atexit
import os
import re
import shlex
import socket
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
        with socket.create_server(("127.0.0.1", 0)) as free:
            names.setdefault("port", str(free.getsockname()[1]))
        for line in block.text.splitlines():
            words = shlex.split(line.replace("8000", names["port"]), comments=True)
            if "pipelines" in words:
                start = words.index("pipelines") + 1
                words[start:] = adapt(words[start:])
            if words[-1] == "&":
                names["job"] = subprocess.Popen(words[:-1], stdout=subprocess.PIPE, text=True)
                atexit.register(names["job"].kill)
                print(names["job"].stdout.readline())
            elif words == ["kill", "%1"]:
                names["job"].terminate()
                assert names["job"].wait() == 0
            elif words[0] == "pipelines":
                command(*words[1:])
            else:
                subprocess.run(words, check=True, env=os.environ | {"no_proxy": "127.0.0.1"})
