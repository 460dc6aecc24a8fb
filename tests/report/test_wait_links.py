from gedump.diagnosis.waits import Wait
from gedump.records.facts import Fact
from gedump.records.where import Process
from gedump.report.analysis.wait_links import links_by_place
from gedump.report.results import WaitLink


def wait(waiter, awaited, group="10.0.0.1%enp179s0f0_60000_0_1712529353144389"):
    place = Fact("logs.group", group=group)
    return Wait([Process(rank=waiter)], [Process(rank=rank) for rank in awaited], place)


def test_ranks_in_one_collective_share_a_row_and_its_communicator_has_a_short_name():
    waits = [wait(1, [2, 5]), wait(4, [1], "tp"), wait(2, [3]), wait(3, [1, 5])]
    assert links_by_place(waits) == [
        WaitLink("ranks 1-3", "rank 5", "communicator ...144389"),
        WaitLink("rank 4", "rank 1", "tp"),
    ]


def test_ranks_in_a_cycle_wait_for_each_other():
    assert links_by_place([wait(0, [1], "tp"), wait(1, [0], "tp")]) == [
        WaitLink("ranks 0-1", "each other", "tp")
    ]


def test_waits_in_an_unknown_place_stay_apart():
    assert len(links_by_place([wait(0, [1], None), wait(1, [2], None)])) == 2
