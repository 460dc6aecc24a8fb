import pytest
from hypothesis import given, strategies as st

from gedump.diagnosis.waits import WaitGraph, enough_files, may_be_unread, minority


def test_the_wait_graph_blames_the_end_of_a_chain_and_finds_closed_cycles():
    graph = WaitGraph()
    for waiter, awaited in (0, 1), (1, 2), (3, 4), (4, 3), (5, 3), (6, 7), (7, 6), (7, 2):
        graph.add_wait([waiter], [awaited])
    found = graph.blame()
    assert (found.culprits, [sorted(cycle) for cycle in found.cycles]) == ([2], [[3, 4]])
    assert [wait.waiters for wait in graph.chain_to([2])] == [[1], [7], [0], [6], [7]]
    graph.add_fault(1)
    assert graph.blame().culprits == [1, 2]


def reachable(edges, start):
    seen, waiting = set(), [start]
    while waiting:
        new = edges.get(waiting.pop(), set()) - seen
        seen |= new
        waiting += new
    return seen


ranks = st.sets(st.integers(0, 6), max_size=3)


@given(st.lists(st.tuples(ranks.filter(bool), ranks), max_size=7), ranks)
def test_the_graph_agrees_with_a_plain_search(waits, faulted):
    graph, edges = WaitGraph(), {}
    for waiters, awaited in waits:
        graph.add_wait(waiters, awaited)
        for rank in waiters - faulted:
            edges.setdefault(rank, set()).update(awaited)
    for rank in faulted:
        graph.add_fault(rank)
    found, awaited = graph.blame(), {rank for _, some in waits for rank in some}
    assert sorted(found.culprits) == sorted(faulted | (awaited - edges.keys()))
    assert set(found.suspects) == {rank for rank in awaited if edges.get(rank) == set()}
    reach = {rank: frozenset(reachable(edges, rank)) for rank in range(7)}
    closed = {own for rank, own in reach.items() if own and all(rank in reach[other] for other in own)}
    assert sorted(map(sorted, found.cycles)) == sorted(map(sorted, closed))


@pytest.mark.parametrize(
    ("votes", "wrong"), [("aab", [2]), ("ab", []), ("aabbc", []), ("aabc", [2, 3]), ("a", [])]
)
def test_the_minority_is_wrong_unless_the_vote_is_tied(votes, wrong):
    assert minority(dict(enumerate(votes))) == wrong


def test_half_the_files_are_enough_to_blame_an_absent_rank():
    assert [enough_files(present, 8) for present in (3, 4)] == [False, True]


def test_an_unread_file_of_unknown_rank_may_be_that_of_any_absent_rank():
    assert [may_be_unread([3], unread) for unread in ([], [2], [3], [None])] == [False, False, True, True]
