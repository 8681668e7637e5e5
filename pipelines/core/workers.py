"""Who trains together, as the environment says. Nothing here connects to anyone."""

import json
import os
from dataclasses import dataclass

import hostlist

from pipelines.core.errors import UserError


@dataclass(frozen=True)
class Workers:
    addresses: dict[str, list[str]]  # by role, in the order of rank
    role: str
    index: int

    @classmethod
    def from_environment(cls) -> "Workers":
        if "TF_CONFIG" in os.environ:
            return _from_tf_config(os.environ["TF_CONFIG"])
        if "SLURM_STEP_NODELIST" in os.environ:
            return _from_slurm()
        raise UserError("trainer.strategy=multi_worker needs TF_CONFIG, or to be started by srun.")

    @property
    def trainers(self) -> list[str]:
        return self.addresses.get("chief", []) + self.addresses.get("worker", [])

    @property
    def rank(self) -> int:
        return self.index + len(self.addresses.get("chief", [])) * (self.role != "chief")


def _from_tf_config(text: str) -> Workers:
    try:
        settings = json.loads(text)
        task = settings["task"]
        return Workers(dict(settings["cluster"]), task["type"], int(task["index"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"TF_CONFIG must be JSON with a cluster and a task: {error}") from error


def _from_slurm() -> Workers:
    """Slurm deals the ranks out to the hosts in the order of its list."""
    # Jobs that share a node need different ports.
    port = 20000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 1000 * 10
    try:
        hosts = hostlist.expand_hostlist(os.environ["SLURM_STEP_NODELIST"])
        tasks = hostlist.parse_slurm_tasks_per_node(os.environ["SLURM_STEP_TASKS_PER_NODE"])
        pairs = list(zip(hosts, tasks, strict=True))
        rank = int(os.environ["SLURM_PROCID"])
    except (hostlist.BadHostlist, KeyError, ValueError) as error:
        raise UserError(f"Cannot read Slurm's hosts and tasks ({error}). Set TF_CONFIG.") from error
    addresses = [f"{host}:{port + task}" for host, count in pairs for task in range(count)]
    return Workers({"worker": addresses}, "worker", rank)
