"""Tests of the progress lines that are logged when there is no terminal."""

import logging
from types import SimpleNamespace

from pipelines.core import terminal


def test_the_estimate_of_time_left_excludes_the_warm_up(monkeypatch, caplog):
    ticks = iter([0, 60, 65, 70])
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    with caplog.at_level(logging.INFO), terminal.Progress("Training", 13) as progress:
        for _ in range(3):
            progress.advance()
    assert caplog.messages == ["Training 1/13", "Training 3/13, 00:50 left"]
