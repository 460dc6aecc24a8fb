"""How the ranks and `gedump run` tell each other about stalls.

Each message is an empty file, since hosts that append to one file on a shared disk overwrite each other.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

FOLDER = ".gedump"
"""There is one in the output folder, for stalls, and one in each host's folder, for its ranks."""
_STALL = re.compile(r"(stalled|failed|passed)-(\d{1,9})-(\w+)-(\w+)")
_RANK = re.compile(r"rank-(\d{1,9})-(\d{1,9})-(\d{1,9})")


class Stall(NamedTuple):
    state: str
    """"stalled" and then perhaps "passed", or "failed" if a collective has raised."""
    number: int
    """Stalls that are open at the same time share it, and so share a folder of dumps."""
    job: str
    """Tells apart the jobs that use one output folder at the same time."""
    backend: str


class Rank(NamedTuple):
    rank: int
    world_size: int
    pid: int

    @property
    def is_alive(self) -> bool:
        """On this host."""
        with suppress(OSError):
            os.getpgid(self.pid)
            return True
        return False


def _path(folder: str, *parts: object) -> str:
    return os.path.join(folder, FOLDER, "-".join(map(str, parts)))


def _names(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(os.path.join(folder, FOLDER))
    return []


def _post(folder: str, *parts: object) -> None:
    with suppress(FileExistsError):
        os.mkdir(os.path.join(folder, FOLDER))
    with open(_path(folder, *parts), "a"):
        pass


def stalls_in(root: str) -> set[Stall]:
    found = filter(None, map(_STALL.fullmatch, _names(root)))
    return {Stall(name[1], int(name[2]), name[3], name[4]) for name in found}


def post_stall(root: str, stall: Stall) -> None:
    _post(root, *stall)


def mark_passed(root: str, stall: Stall) -> None:
    with suppress(FileNotFoundError):  # Another rank was first.
        os.rename(_path(root, *stall), _path(root, *stall._replace(state="passed")))


def dump_folder(host_folder: str, number: int) -> str:
    return os.path.join(host_folder, "stall" if number == 1 else f"stall.{number}")


def ranks_in(host_folder: str) -> list[Rank]:
    return [
        Rank(*map(int, name.groups())) for name in filter(None, map(_RANK.fullmatch, _names(host_folder)))
    ]


def has_all_ranks(host_folder: str) -> bool:
    ranks = ranks_in(host_folder)
    return bool(ranks) and len({item.rank for item in ranks}) >= max(item.world_size for item in ranks)


def post_rank(host_folder: str, rank: Rank) -> None:
    _post(host_folder, "rank", *rank)


def post_answer(host_folder: str, number: int, rank: int) -> None:
    _post(host_folder, "answer", number, rank)


def silent_ranks(host_folder: str, number: int) -> list[Rank]:
    """Those that have not yet saved their dumps."""
    names = set(_names(host_folder))
    return [item for item in ranks_in(host_folder) if f"answer-{number}-{item.rank}" not in names]
