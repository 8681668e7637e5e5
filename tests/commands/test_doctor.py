"""`pipelines doctor`, and the warning about a GPU that TensorFlow cannot use."""

import os
import re

import pytest
import tensorflow as tf

from tests.driving import TINY, command, train


@pytest.fixture
def with_a_driver(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA A10, 23028 MiB, 550.54'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.slow
def test_doctor_prints_the_environment_and_three_throughputs(with_a_driver, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_API_KEY", "5" * 40)
    command("doctor", *TINY, "seconds=0.1")
    shown, told = capsys.readouterr()
    for part in (f"tensorflow {tf.__version__}", "NVIDIA A10", "CPU:0", "GB free", "WANDB_MODE"):
        assert part in shown
    rates = re.findall(r"(?m)^(.*?) +[1-9][\d,]* images/s", shown)
    assert rates == ["loader alone", "step alone", "both"]
    assert "5" * 40 not in shown
    assert "TensorFlow cannot use" in told
    assert "[gpu]" in told


@pytest.mark.slow
def test_a_gpu_hidden_on_purpose_gets_no_warning(with_a_driver, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    run = train(tmp_path / "run", *TINY, "trainer.max_steps=1")
    assert "cannot use" not in (run / "train.log").read_text()
