"""Reading the workers' addresses and ranks from the environment, without connecting."""

import pytest

from pipelines import UserError
from pipelines.core.workers import ClusterConfig


def under_slurm(monkeypatch, hosts, tasks, rank):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    given = {"STEP_NODELIST": hosts, "STEP_TASKS_PER_NODE": tasks, "PROCID": rank, "JOB_ID": 7}
    for name, value in given.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    return ClusterConfig.from_environment()


@pytest.mark.parametrize(
    ("hosts", "tasks", "expected"),
    [
        ("node[8-11]", "1(x4)", "node8:20070 node9:20070 node10:20070 node11:20070"),
        ("gpu[1-2]-ib", "1(x2)", "gpu1-ib:20070 gpu2-ib:20070"),
        ("z[08,10],a", "2,1(x2)", "z08:20070 z08:20071 z10:20070 a:20070"),
    ],
)
def test_ranks_follow_slurms_order(monkeypatch, hosts, tasks, expected):
    assert under_slurm(monkeypatch, hosts, tasks, 0).rank == 0
    workers = under_slurm(monkeypatch, hosts, tasks, 1)
    assert (workers.addresses, workers.index) == ({"worker": expected.split()}, 1)
    assert workers.rank == workers.index > 0


def test_a_slurm_node_list_that_does_not_match_its_task_counts_is_rejected(monkeypatch):
    with pytest.raises(UserError, match="Set TF_CONFIG"):
        under_slurm(monkeypatch, "node[1-3]", "1(x2)", 0)
