"""Helpers that read an offline W&B run with W&B's own reader."""

import json
import subprocess
import sys


def leet(verb, folder, *options):
    command = [sys.executable, "-m", "wandb", "leet", verb, str(folder), *options]
    return json.loads(subprocess.check_output(command))


def records(folder, kind):
    command = [sys.executable, "-m", "wandb", "leet", "inspect", str(folder), "--json"]
    found = map(json.loads, subprocess.check_output(command).splitlines())
    return [each[kind] for each in found if each["type"] == kind]
