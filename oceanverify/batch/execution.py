"""The config's `execution` section, and the cores and memory that the job was given."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from oceanverify.verification.values import Expanded, OneOrMore, Section, Word, mistake, setting

QUEUES = {"slurm": "SLURMCluster", "pbs": "PBSCluster", "lsf": "LSFCluster"}
_LOCAL = ("auto", "threads", "processes")
_JOB_KEYS = ("jobs", "queue", "account", "walltime", "interface", "tls", "directives", "prologue")
_KEYS = {
    **dict.fromkeys(_LOCAL, ("cores", "memory")),
    "scheduler": ("address", "scheduler_file", "wait"),
    **dict.fromkeys(QUEUES, ("cores", "memory", "wait", *_JOB_KEYS)),
}
_CORE_VARIABLES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "LSB_DJOB_NUMPROC")
_BYTES_PER_PERIOD = 1 << 30


def _size(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*(\.\d+)? ?[MGT]i?B?", text, re.IGNORECASE):
        raise ValueError(f"Write the memory {text!r} with its units, such as 8GB or 500MB.")
    return text


class Execution(Section):
    """Where periods are computed. It never changes the results. A plain word stands for `kind`."""

    kind: Literal["auto", "threads", "processes", "scheduler", "slurm", "pbs", "lsf"] = setting(
        "Threads of this process, processes on this machine, a Dask scheduler that is already"
        " running, or workers submitted to a queue. `auto` is processes where they can be forked,"
        " and else threads.",
        "auto",
    )
    cores: int | None = setting(
        "The most cores to use, by default all that this job was given; on a queue, the cores of"
        " each job, by default 1.",
        ge=1,
    )
    memory: Annotated[str, AfterValidator(_size)] | None = setting(
        "The most memory to plan for, such as `8GB`, by default what this job was given; on a"
        " queue, the memory of each job, by default 2 GB for each core."
    )
    address: Expanded | None = setting("The running scheduler's address.")
    scheduler_file: Expanded | None = setting("Or the file that it wrote.")
    wait: float = setting("Minutes to wait while there is no worker, before giving up.", 60, gt=0)
    jobs: int = setting("How many jobs of workers to keep queued.", 1, ge=1, le=10_000)
    queue: Word | None = setting("The queue or partition.")
    account: Word | None = setting("The account or project to charge.")
    walltime: Word = setting("Each job's time limit, as `HH:MM` or `HH:MM:SS`.", "01:00")
    interface: Word | None = setting(
        "The network interface between this process and the jobs, such as `ib0`, or `lo` on a"
        " single machine. Needed on a queue."
    )
    tls: bool = setting(
        "Admit only these jobs to the scheduler, with temporary certificates. Without it, anyone"
        " who can reach the interface can run code as you.",
        True,
    )
    directives: Annotated[list[str], OneOrMore] = setting(
        "Further options for the job script's header, such as `--qos=short`.", []
    )
    prologue: Annotated[list[str], OneOrMore] = setting(
        "Shell commands that each job runs first, such as `module load python`.", []
    )

    @classmethod
    def spelled_out(cls, short: object) -> object:
        return {"kind": short}

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        for key in sorted(self.model_fields_set - {"kind", *_KEYS[self.kind]}):
            kinds = " or ".join(kind for kind, keys in _KEYS.items() if key in keys)
            raise mistake(f"This is for `kind: {kinds}`, not for {self.kind}.", key)
        if self.kind == "scheduler" and bool(self.address) == bool(self.scheduler_file):
            raise mistake("Give either the scheduler's `address` or its `scheduler_file`.")
        if self.kind in QUEUES and not self.interface:
            raise mistake("Give the `interface` on which the scheduler may listen, such as ib0.")
        if not re.fullmatch(r"\d+:[0-5]\d(:[0-5]\d)?", self.walltime):
            raise mistake(f"Write {self.walltime!r} as HH:MM or HH:MM:SS.", "walltime")
        if any(not line.isprintable() for line in self.directives):
            raise mistake("Each directive is one line.", "directives")
        return self

    @property
    def is_local(self) -> bool:
        return self.kind in _LOCAL

    def local(self) -> "Execution":
        """These settings if they are for this machine, and else the defaults."""
        return self if self.is_local else Execution()

    def usable_cores(self) -> int:
        from dask.system import CPU_COUNT  # allows for affinity and control groups

        granted = [*map(_number_in, _CORE_VARIABLES), self.cores, CPU_COUNT]
        return min(filter(None, granted))

    def usable_memory(self) -> int:
        from dask.utils import parse_bytes

        per_core = _number_in("SLURM_MEM_PER_CPU") * self.usable_cores()
        granted = [
            _number_in("SLURM_MEM_PER_NODE") << 20,
            per_core << 20,
            parse_bytes(self.memory or 0),
            os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if os.name == "posix" else 0,
            *_control_group_limits(),
        ]
        return min(filter(None, granted), default=self.usable_cores() * _BYTES_PER_PERIOD)

    def periods_at_once(self) -> int:
        return max(min(self.usable_cores(), self.usable_memory() // _BYTES_PER_PERIOD), 1)


def _number_in(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _control_group_limits() -> list[int]:
    """The memory limits of this process's control group and of those above it."""
    groups, limits = Path("/proc/self/cgroup"), []
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            file = Path(f"/sys/fs/cgroup/{controller}{folder}", name)
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdecimal():
                limits.append(int(text))
    return limits
