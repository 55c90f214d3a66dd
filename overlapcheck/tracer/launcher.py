"""What the launchers of distributed jobs tell their processes."""

import re
import socket
from collections.abc import Mapping, Sequence

_RANK_AND_SIZE = (  # the innermost launcher first: srun often starts torchrun or mpirun
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def rank_and_size(environment: Mapping[str, str]) -> tuple[int | None, int | None]:
    """A process's rank, and the number of ranks in its job."""

    def number(variable: str) -> int | None:
        text = environment.get(variable, "")
        return int(text) if text.isdecimal() and len(text) < len(str(2**31)) else None

    for rank, size in _RANK_AND_SIZE:
        if number(rank) is not None and (rank == "RANK" or (number(size) or 0) > 1):
            return number(rank), number(size)
    return None, None


def part_of_job(command: Sequence[str], environment: Mapping[str, str]) -> str:
    """For the name of a recording that is one of several: ".rank3" or ".node1". Empty for any other."""
    words = " ".join(command)
    rank, size = rank_and_size(environment)
    if not re.search(r"(^|[\s/])torchrun\s|\btorch\.distributed\.(run|launch)\s", words):
        return "" if rank is None or size == 1 else f".rank{rank}"
    nodes, node = re.search(r"--nnodes[= ](?:\d+:)?(\d+)", words), re.search(r"--node[-_]rank[= ](\d+)", words)
    if nodes and nodes[1] == "1":
        return ""
    if node or rank is not None:
        return f".node{node[1] if node else rank}"
    return f".{socket.gethostname().partition('.')[0]}" if nodes else ""  # the rendezvous numbers the nodes later
