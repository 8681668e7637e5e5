"""Reads the layout of a multi-worker job from TF_CONFIG or Slurm. It opens no connections."""

import json
import os
from dataclasses import dataclass

import hostlist

from pipelines.core.errors import UserError


@dataclass(frozen=True)
class ClusterConfig:
    """The addresses of the processes that train together, and which of them this process is."""

    addresses: dict[str, list[str]]  # for each role, such as "chief" or "worker", in order of rank
    role: str
    index: int  # among the processes that have this role

    @classmethod
    def from_environment(cls) -> "ClusterConfig":
        """Read the cluster from TF_CONFIG or else from Slurm, or raise a `UserError`."""
        if "TF_CONFIG" in os.environ:
            return _parse_tf_config(os.environ["TF_CONFIG"])
        if "SLURM_STEP_NODELIST" in os.environ:
            return _read_slurm_environment()
        raise UserError("trainer.strategy=multi_worker needs TF_CONFIG, or to be started by srun.")

    @property
    def trainer_addresses(self) -> list[str]:
        """The addresses of the processes that train: the chief first, and then the workers."""
        return self.addresses.get("chief", []) + self.addresses.get("worker", [])

    @property
    def rank(self) -> int:
        """This process's position among those that train."""
        if self.role == "chief":
            return self.index
        return self.index + len(self.addresses.get("chief", []))


def _parse_tf_config(text: str) -> ClusterConfig:
    """Parse the JSON of the TF_CONFIG variable, or raise a `UserError` if it is not valid."""
    try:
        settings = json.loads(text)
        task = settings["task"]
        return ClusterConfig(dict(settings["cluster"]), task["type"], int(task["index"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"TF_CONFIG must be JSON with a cluster and a task: {error}") from error


def _read_slurm_environment() -> ClusterConfig:
    """Return a cluster with one worker for each Slurm task, or raise a `UserError`."""
    # Jobs that share a node need different ports.
    first_port = 20000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 1000 * 10
    try:
        hosts = hostlist.expand_hostlist(os.environ["SLURM_STEP_NODELIST"])
        task_counts = hostlist.parse_slurm_tasks_per_node(os.environ["SLURM_STEP_TASKS_PER_NODE"])
        hosts_and_counts = list(zip(hosts, task_counts, strict=True))
        rank = int(os.environ["SLURM_PROCID"])
    except (hostlist.BadHostlist, KeyError, ValueError) as error:
        raise UserError(f"Cannot read Slurm's hosts and tasks ({error}). Set TF_CONFIG.") from error

    # Slurm assigns ranks to the hosts in the order of its list.
    addresses = [
        f"{host}:{first_port + task}" for host, count in hosts_and_counts for task in range(count)
    ]
    return ClusterConfig({"worker": addresses}, "worker", rank)
