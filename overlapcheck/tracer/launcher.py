"""What the launchers of distributed jobs tell their processes."""

from collections.abc import Mapping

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
