from gedump.diagnosis.finding import Finding, Level
from gedump.diagnosis.ranking import ranked
from gedump.records.where import Process


def finding(cause, level, culprits=(), victims=(), **more):
    culprits, victims = ([Process(rank=rank) for rank in ranks] for ranks in (culprits, victims))
    return Finding(cause=cause, level=level, culprits=culprits, victims=victims, **more)


def order(*findings):
    return [item.cause for item in ranked(findings)]


def test_the_latest_run_leads_then_the_level_and_what_is_no_failure_is_left_out():
    old, fine = finding("old", Level.OWN_FAULT, age=1), finding("fine", Level.HARMLESS)
    assert order(old, fine, finding("nan", Level.BAD_VALUE), finding("hang", Level.HANG)) == [
        "hang",
        "nan",
        "old",
    ]


def test_a_finding_is_a_symptom_only_if_all_its_culprits_are_victims_of_the_same_run():
    def lead(culprits, victims, **more):
        raised = finding("raised", Level.OWN_FAULT, culprits, may_be_victims=True)
        return order(raised, finding("hang", Level.HANG, [9], victims, **more))[0]

    assert lead([1], [1, 2]) == lead([1, 2], [1, 2]) == "hang"
    assert {lead([1, 3], [1, 2]), lead([], [1]), lead([None], [None]), lead([1], [1], age=1)} == {"raised"}


def test_a_fault_that_cannot_come_from_waiting_leads_even_on_a_victim():
    assert order(finding("hang", Level.HANG, [9], [1]), finding("fault", Level.OWN_FAULT, [1]))[0] == "fault"


def test_a_symptom_of_the_latest_run_still_leads_an_earlier_run():
    complaint = finding("complaint", Level.OWN_FAULT, may_follow=Level.BAD_VALUE)
    old, nan = finding("old", Level.BAD_VALUE, age=1), finding("nan", Level.BAD_VALUE)
    assert order(old, complaint, nan) == ["nan", "complaint", "old"]
    assert order(old, finding("timeout", Level.TIMEOUT), complaint) == ["complaint", "timeout", "old"]


def test_an_exception_dump_is_left_out_only_if_a_decided_finding_explains_it():
    dump = finding("dump", Level.FAILED_TASK, file="a")
    assert order(dump, finding("hang", Level.HANG, explains=["a"], file="a")) == ["hang"]
    assert order(dump, finding("open", Level.UNDECIDED, explains=["a"])) == ["dump", "open"]
