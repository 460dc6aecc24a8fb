"""Reads `tested-versions.tsv`: the pairs of versions that their makers have tested. Others may work too."""

from __future__ import annotations

import re
from functools import cache

from gedump.tables import table_text

PACKAGES = ("driver", "CANN", "torch", "torch_npu", "vllm", "vllm-ascend")


def plain(version: str) -> str:
    """Without its build, such as "+cpu", and however its "rc" is written."""
    return re.sub(r"\.(?=rc)", "", version.lower().partition("+")[0])


class TestedPairs:
    def __init__(self, text: str) -> None:
        first, _, *lines = text.splitlines()
        self.date = first.split()[-1]
        rows = [line.split("\t") for line in lines]
        self._packages = {(package, other) for package, _, other, _ in rows}
        self._pairs = {(package, plain(own), other, plain(version)) for package, own, other, version in rows}

    def lacks(self, package: str, version: str, other: str, other_version: str) -> bool:
        """False for packages that the table does not pair."""
        pair = package, plain(version), other, plain(other_version)
        return (package, other) in self._packages and pair not in self._pairs


@cache
def tested_pairs() -> TestedPairs:
    return TestedPairs(table_text("formats/logs/tested-versions.tsv"))
