"""Versions and settings. An untested pair, or hosts that differ, are evidence and never a cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from gedump.diagnosis.finding import Finding, note
from gedump.formats.logs.versions import PACKAGES, plain, tested_pairs
from gedump.job.parts import grouped
from gedump.job.runs import Run
from gedump.records.facts import Fact
from gedump.records.logs import Installed
from gedump.records.setups import Setup, differing_names, leading

_MAX_DOUBTS = 4


def versions(run: Run) -> Iterator[Finding]:
    installed = sorted(run.of(Installed), key=lambda item: PACKAGES.index(item.package))
    if run.age:
        return
    yield note(Fact("versions.found", packages=_named(installed)))
    if differences := list(_differences(installed)):
        yield note(Fact("versions.hosts_differ", differences=differences[:_MAX_DOUBTS]))
    if untested := list(dict.fromkeys(_untested(installed))):
        yield note(Fact("versions.untested", pairs=untested[:_MAX_DOUBTS], date=tested_pairs().date))


def _named(installed: Sequence[Installed]) -> list[Fact]:
    firsts = (same[0] for same in grouped(installed, lambda item: (item.package, plain(item.version))))
    return [Fact("versions.package", package=item.package, version=item.version) for item in firsts]


def _differences(installed: Sequence[Installed]) -> Iterator[Fact]:
    for of_a_package in grouped(installed, lambda item: item.package):
        hosts = grouped(of_a_package, lambda item: item.where.root)
        kinds = grouped(hosts, lambda own: frozenset(plain(item.version) for item in own))
        if len(kinds) == 1:
            continue
        for kind in sorted(kinds, key=len):
            yield Fact(
                "versions.on_hosts", packages=_named(kind[0]), hosts=[own[0].where.host for own in kind]
            )


def _untested(installed: Sequence[Installed]) -> Iterator[Fact]:
    """With two versions of a package on a host, nothing shows which one ran."""
    for of_a_host in grouped(installed, lambda item: item.where.root):
        packages = grouped(of_a_host, lambda item: item.package)
        sure = [own[0] for own in packages if len(_named(own)) == 1]
        for one, other in product(sure, sure):
            if tested_pairs().lacks(one.package, one.version, other.package, other.version):
                yield Fact("versions.pair", one=_named([one]), other=_named([other]))


def setups(run: Run) -> Iterator[Finding]:
    if run.age:
        return
    hosts = list(filter(None, map(leading, grouped(run.of(Setup), lambda setup: setup.state.host))))
    differences = []
    for name in differing_names(host.software for host in hosts)[:_MAX_DOUBTS]:
        by_value = defaultdict(list)
        for host in hosts:
            by_value[host.software.get(name)].append(host.host)
        kinds = sorted(by_value.items(), key=lambda kind: len(kind[1]))[:_MAX_DOUBTS]
        values = [Fact("versions.value", value=value, hosts=names) for value, names in kinds]
        differences.append(Fact("versions.setting", name=name, values=values))
    if differences:
        yield note(Fact("versions.setups_differ", differences=differences))
