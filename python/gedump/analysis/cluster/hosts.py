"""Names the workers' files as if each host's had been copied into a folder of that host's name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gedump.analysis.hang.summary import Snapshot
from gedump.analysis.numerics.summary import Overflow, Run
from gedump.analysis.summaries import Summaries
from gedump.formats.names import Place, parse_place
from gedump.formats.tree import Problem


@dataclass(frozen=True)
class Host:
    """A worker, as far as it matters where its files are."""

    name: str
    """The worker's `--name`, or else its `hostname`."""
    hostname: str
    ip: str
    cwd: str


@dataclass(frozen=True)
class Home:
    """Where some files lie."""

    cwd: str
    base: str
    """The absolute folder that holds all the paths."""
    label: str
    """Empty for files that every worker sees, which keep their paths."""
    aliases: tuple[str, ...]
    """What a rank table may call the host."""

    def path(self, path: str) -> str:
        return f"{self.label}:{path}" if self.label else path

    def _problem(self, problem: Problem) -> Problem:
        return Problem(self.path(problem.file), problem.message)

    def place(self, folder: str, *, device_only: bool = False) -> Place:
        place = parse_place(os.path.join(self.cwd, folder), device_only=device_only)
        if not self.label:
            return place
        below = place.root.removeprefix(self.base) if place.root.startswith(f"{self.base}/") else ""
        return replace(place, root=f"/{self.label}{below}")

    def move(self, part: Summaries, whole: Summaries) -> None:
        """Adds a worker's summaries to `whole`, under the names that they have here."""
        whole.snapshots += map(self._snapshot, part.snapshots)
        records: list[Run | Overflow] = [*part.runs, *part.overflows]
        for record in records:
            record.file, record.folder = self.path(record.file), self.path(record.folder)
        whole.runs += part.runs
        whole.overflows += part.overflows
        for _, report in part.exceptions:
            place = self.place(os.path.dirname(report.file), device_only=True)
            report.file, report.host = self.path(report.file), os.path.basename(place.root)
            whole.exceptions.append((place, report))
        whole.unsupported += map(self._problem, part.unsupported)
        whole.problems += map(self._problem, part.problems)
        whole.places |= {self.path(folder): self.place(folder) for folder in part.places}
        whole.files += part.files

    def _snapshot(self, snapshot: Snapshot) -> Snapshot:
        place = self.place(os.path.dirname(snapshot.file), device_only=True)
        return replace(
            snapshot,
            file=self.path(snapshot.file),
            host=place.root,
            device=place.device,
            aliases=self.aliases,
        )


def home_of(workers: Sequence[str], hosts: dict[str, Host], paths: Sequence[str]) -> Home:
    """Of the files that just these `workers` see."""
    host = hosts[workers[0]]
    base = os.path.commonpath([os.path.normpath(os.path.join(host.cwd, path)) for path in paths])
    aliases = tuple(
        getattr(host, key)
        for key in ("name", "hostname", "ip")
        if all(getattr(hosts[worker], key) == getattr(host, key) for worker in workers)
    )
    label = host.name
    namesakes = [other for other in hosts.values() if other.name == host.name]
    if any(other.ip != host.ip for other in namesakes):
        label = host.ip
    if any(other.ip == host.ip and other.cwd != host.cwd for other in namesakes):
        label += "" if all(map(os.path.isabs, paths)) else host.cwd
    return Home(host.cwd, base, "" if len(workers) == len(hosts) else label, aliases)
