"""What differs between the set-ups of two runs."""

from __future__ import annotations

from gedump.job.store import Store
from gedump.records.facts import Fact
from gedump.records.setups import Setup, differing_names, leading


def setup_differences(mine: Store, golden: Store) -> list[Fact]:
    one, other = leading(mine.of(Setup)), leading(golden.of(Setup))
    if not one or not other:
        return []
    sides = [state.training | state.software for state in (one, other)]
    if one.training.get("optimizer") != other.training.get("optimizer"):
        # Their settings differ by their very names.
        hidden = (one.training.keys() ^ other.training.keys()) - {"optimizer"}
        sides = [{name: value for name, value in side.items() if name not in hidden} for side in sides]
    return [
        Fact("compare.setting", name=name, mine=sides[0].get(name), golden=sides[1].get(name))
        for name in differing_names(sides)
    ]
