"""Names the hosts after their folders."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

_DUMPS_OF_RUN = re.compile(r"/stall(\.\d+)?$")


def without_stall(root: str) -> str:
    """`gedump run` saves each stall in a folder of its own, below that of the host."""
    return _DUMPS_OF_RUN.sub("", root)


def host_names(roots: Iterable[str]) -> dict[str, str]:
    roots = set(roots)
    hosts = {root: above if (above := without_stall(root)) in roots else root for root in roots}
    names = _folder_names(hosts.values())
    return {root: names[host] for root, host in hosts.items()}


def _folder_names(roots: Iterable[str]) -> dict[str, str]:
    """Names each root by its last folder. Where several end alike, by the folders that tell them apart."""
    namesakes = defaultdict(list)
    for root in set(roots):
        namesakes[posixpath.basename(root)].append(root.split("/")[::-1])
    names = {}
    for paths in namesakes.values():
        depth = next(n for n in range(1, 4096) if len({tuple(path[:n]) for path in paths}) == len(paths))
        # If all hosts keep their files in "dumps", that word says nothing.
        shared = len(shared_start(paths)) if len(namesakes) == 1 and len(paths) > 1 else 0
        for path in paths:
            names["/".join(path[::-1])] = "/".join(path[shared:depth][::-1])
    return names


def shared_start(paths: Sequence[Sequence[str]]) -> list[str]:
    return [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))]
