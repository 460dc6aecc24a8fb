"""Joins the files of each profile, and the profiles of each window."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from gedump.formats.names import rank_named
from gedump.job import clocks
from gedump.job.parts import RunPart, grouped, part_of
from gedump.records.facts import Fact
from gedump.records.profiles import Profile

_FROM_ANY_FILE = (
    "host_name",
    "roles",
    "used_groups",
    "device",
    "world_size",
    "stage",
    "stated_steps",
    "bandwidths",
    "megahertz",
)


class Window(msgspec.Struct):
    """The profiles of the same steps of one job."""

    profiles: list[Profile]
    ranks: set[int | None]

    def admits(self, other: Window) -> bool:
        own, theirs = self.profiles[0].step_numbers, other.profiles[0].step_numbers
        has_same_steps = not (own and theirs and own.isdisjoint(theirs))
        is_near = self.distance(other) <= clocks.CLOCK_SKEW_SECONDS
        return self.ranks.isdisjoint(other.ranks) and has_same_steps and is_near

    def distance(self, other: Window) -> float:
        return clocks.distance(self.profiles[0].at, other.profiles[0].at)


def joined_profiles(files: Iterable[Profile], problems: list[Fact]) -> list[Profile]:
    """A folder is one profile, unless its files name several ranks."""
    profiles = []
    for own in grouped(files, lambda file: file.folder):
        ranks = sorted({item.where.rank for item in own if item.where.rank is not None})
        if len(ranks) > 1:
            by_rank = [(rank, [item for item in own if item.where.rank == rank]) for rank in [*ranks, None]]
        else:
            by_rank = [(ranks[0] if ranks else rank_named(posixpath.basename(own[0].folder)), own)]
        profiles += [_joined(parts, rank, problems) for rank, parts in by_rank if parts]
    return profiles


def _joined(parts: list[Profile], rank: int | None, problems: list[Fact]) -> Profile:
    main, *others = sorted(
        parts, key=lambda part: (not part.steps, not part.calls, not part.splits, part.file.path)
    )
    profile = replace(main, where=replace(main.where, rank=rank))
    for part in others:
        for name in _FROM_ANY_FILE:
            if getattr(profile, name) in (None, "", [], {}, set()):
                setattr(profile, name, getattr(part, name))
        profile.is_damaged |= part.is_damaged
        if part.steps and rank is None:
            problems.append(Fact("slow.no_rank", file=part.file.path))
    return profile


def profile_parts(profiles: Iterable[Profile]) -> Iterator[RunPart]:
    """Profiles that lie side by side go together first. Folders with different ranks are hosts of one job."""
    layers = [
        window
        for neighbours in grouped(profiles, lambda profile: profile.where.root)
        for window in _merged([Window([item], {item.where.rank} - {None}) for item in neighbours])
    ]
    for window in _merged(layers):
        yield part_of(Window, window.profiles, window, is_of_a_failure=False)


def _merged(pieces: list[Window]) -> list[Window]:
    """The latest first."""
    windows: list[Window] = []
    for piece in clocks.latest_first(pieces, lambda item: item.profiles[0].at, exactly=True):
        if fitting := [window for window in windows if window.admits(piece)]:
            nearest = min(fitting, key=piece.distance)
            nearest.profiles += piece.profiles
            nearest.ranks |= piece.ranks
        else:
            windows.append(piece)
    return windows
