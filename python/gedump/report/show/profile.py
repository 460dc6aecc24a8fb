"""What one file of a profile holds."""

from __future__ import annotations

from typing import Literal

import msgspec

from gedump.formats.profiles.profile_file import ProfileFile
from gedump.records.profiles import CALL_SIZE, NO_STEP, Bandwidth
from gedump.report.terminal import paragraphs, sections_text, table
from gedump.report.wording import abridged, time
from gedump.translation import N_, tr

_MAX_KERNELS = 10
_MAX_STEPS = 50


class StepView(msgspec.Struct, kw_only=True):
    """In seconds."""

    step: int | None
    compute: float
    waiting: float
    idle: float


class KernelView(msgspec.Struct, kw_only=True):
    name: str
    shapes: str
    count: int
    seconds: float


class ProfileView(msgspec.Struct, kw_only=True, tag="profile", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    rank: int | None = None
    device: int | None = None
    stage: int | None = None
    steps: list[StepView] = []
    kernels: list[KernelView] = []
    """The heaviest."""
    calls: int = 0
    """The collectives, sends and receives."""
    roles: list[str] = []
    """Those of the rank's groups."""
    bandwidths: list[Bandwidth] = []
    megahertz: list[int] = []
    problems: list[str] = []

    def text(self) -> str:
        numbers = {
            N_("Rank"): self.rank,
            N_("Device"): self.device,
            N_("Stage"): self.stage,
            N_("Calls"): self.calls or None,
        }
        rows = [(label, [] if value is None else [f"{value:,}"]) for label, value in numbers.items()]
        links = [
            tr(
                "{transport}: {lowest:.3g} to {highest:.3g} GB/s",
                transport=item.transport,
                lowest=item.lowest,
                highest=item.highest,
            )
            for item in self.bandwidths
        ]
        rows += [
            (N_("Groups"), [", ".join(abridged(self.roles, 20))] if self.roles else []),
            (
                N_("Clock"),
                [f"{', '.join(abridged(list(map(str, self.megahertz)), 8))} MHz"] if self.megahertz else [],
            ),
            (N_("Links"), links),
        ]
        steps: list[list[object]] = [
            ["" if item.step is None else item.step, *map(time, (item.compute, item.waiting, item.idle))]
            for item in self.steps[:_MAX_STEPS]
        ]
        kernels: list[list[object]] = [
            [time(item.seconds), item.count, item.name, item.shapes] for item in self.kernels[:_MAX_KERNELS]
        ]
        head = sections_text([(tr("A profile of torch_npu"), rows)]).splitlines()
        return paragraphs(
            [
                head,
                table([[tr("step"), tr("compute"), tr("waiting"), tr("idle")], *steps]) if steps else [],
                table([[tr("time"), tr("calls"), tr("kernel"), tr("shapes")], *kernels]) if kernels else [],
            ]
        )


def profile_view(opened: ProfileFile) -> ProfileView:
    profile = opened.profile
    return ProfileView(
        file=opened.path,
        rank=profile.where.rank,
        device=profile.device,
        stage=profile.stage,
        steps=[
            StepView(
                step=None if item.number == NO_STEP else item.number,
                compute=item.compute / 1e9,
                waiting=item.waiting / 1e9,
                idle=item.idle / 1e9,
            )
            for item in profile.splits
        ],
        kernels=[
            KernelView(name=item.name, shapes=item.short_shapes, count=item.count, seconds=item.time / 1e9)
            for item in profile.kernels
        ],
        calls=len(profile.calls) // CALL_SIZE,
        roles=sorted(set(filter(None, profile.roles.values()))),
        bandwidths=profile.bandwidths,
        megahertz=profile.megahertz,
        problems=[opened.problem] if opened.problem else [],
    )
