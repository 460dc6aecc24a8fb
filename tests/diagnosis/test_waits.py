from gedump.diagnosis.waits import WaitGraph


def test_the_wait_graph_blames_the_end_of_a_chain_and_finds_closed_cycles():
    graph = WaitGraph()
    for waiter, awaited in (0, 1), (1, 2), (3, 4), (4, 3), (5, 3), (6, 7), (7, 6), (7, 2):
        graph.add_wait([waiter], [awaited])
    found = graph.blame()
    assert (found.culprits, [sorted(cycle) for cycle in found.cycles]) == ([2], [[3, 4]])
    assert [wait.waiters for wait in graph.chain_to([2])] == [[1], [7], [0], [6], [7]]
    graph.add_fault(1)
    assert graph.blame().culprits == [1, 2]
