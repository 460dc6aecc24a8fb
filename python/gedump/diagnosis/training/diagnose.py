"""A loss or a gradient norm that became NaN, or exploded, and did not recover."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gedump.diagnosis.finding import Curve, Finding, Level, all_clear, note
from gedump.diagnosis.training.faults import NAMES, Fault, Writer, faults_of, longest_of
from gedump.diagnosis.training.growth import growth_in
from gedump.diagnosis.training.onset import LastSteps, leading_to, onset_of, rise_of_the_rate, step_of
from gedump.job.runs import Run
from gedump.job.steps import Step
from gedump.records.facts import Fact
from gedump.records.history import History
from gedump.records.series import Quantity, Series
from gedump.records.where import Process
from gedump.values.spikes import says_nothing

_JUDGED: tuple[Quantity, ...] = ("loss", "grad_norm", "loss_scale", "learning_rate")


class _Histories:
    """Takes them one at a time, since the series of a thousand ranks would not fit in memory."""

    def __init__(self, run: Run) -> None:
        self.faults: list[Fault] = []
        self.last_steps: dict[Quantity, dict[Process, int]] = defaultdict(dict)
        self.first_loss: Series | None = None
        for history in run.of(History):
            self._add(history, list(filter(None, (run.series_in(history, name) for name in _JUDGED))))

    def _add(self, history: History, own: list[Series]) -> None:
        self.faults += faults_of(Writer(history.process, own, history))
        for series in own:
            if series.quantity == "loss":
                self.first_loss = self.first_loss or series
            if series.quantity == "loss" or not history.is_averaged:
                self.last_steps[series.quantity][history.process] = series.readings[-1].step or 0


def training_faults(run: Run) -> Iterator[Finding]:
    histories, logs = _Histories(run), [Writer(*writer) for writer in run.series]
    loss, in_logs = histories.first_loss, [fault for log in logs for fault in faults_of(log)]
    # A history has each step's loss, and so tells a spike better than a log.
    faults = histories.faults + [fault for fault in in_logs if not loss or fault.cause == "nan_loss"]
    if faults:
        yield from _findings(faults, histories.last_steps, logs, run)
    elif loss or logs:
        yield _summary([loss] if loss else logs[0].series, has_curves=not loss)
    if loss and not run.of(Step) and not any(fault.is_lasting for fault in faults):
        yield all_clear(Fact("history.has_no_modules"), Fact("history.checked", steps=loss.length))


def _summary(own: Sequence[Series], *, has_curves: bool) -> Finding:
    longest = list(longest_of(own).values())
    first, last = longest[0].readings[0].value, longest[0].readings[-1].value
    finding = note(Fact("training.checked", quantity=NAMES[longest[0].quantity], first=first, last=last))
    finding.curves = [Curve(series, None) for series in longest if has_curves]
    return finding


def _findings(faults: list[Fault], last_steps: LastSteps, logs: list[Writer], run: Run) -> list[Finding]:
    _mark_new_data(faults)
    fault = min(faults, key=_precedence)
    if fault.history:
        return (_finding if fault.is_lasting else _notes)(fault, faults, last_steps, run)
    if fault.is_lasting:
        finding = _finding_in_a_log(fault, faults)
    else:
        finding = note(Fact("training.passing", claim=fault.claim(), last=fault.final.value, others=None))
    own = next(log.series for log in logs if any(series.file is fault.file for series in log.series))
    finding.curves = [Curve(series, fault.first) for series in longest_of(own).values()]
    return [finding]


def _mark_new_data(faults: Sequence[Fault]) -> None:
    """Most ranks must agree. An explosion on any rank, or a gradient's spike before it, harms the weights."""
    lasting = [item for item in faults if item.is_lasting and item.history and item.cause == "loss_spike"]
    voters = [item for item in lasting if item.quantity == "loss"] or lasting
    if not voters:
        return
    first = min(voters, key=step_of)
    chain = leading_to(first, faults)
    passing_norms = (item for item in chain if item.quantity == "grad_norm" and not item.is_lasting)
    was_harmed = any(step_of(item) < step_of(first) for item in passing_norms) or any(
        item.is_too_high_for_data for item in chain if item.quantity == first.quantity
    )
    is_new_data = not was_harmed and 2 * sum(item.is_like_new_data for item in voters) >= len(voters)
    for item in lasting:
        item.is_like_new_data, item.is_lasting = is_new_data, not is_new_data


def _precedence(fault: Fault) -> tuple[object, ...]:
    """A log may lack the NaN of its loss. In a history, a norm overflows if the loss is only huge."""
    is_second = bool(fault.history) and fault.quantity != "loss"
    kind = (
        not fault.is_lasting,
        not fault.is_like_new_data,
        not fault.history,
        is_second,
        fault.cause != "nan_loss",
    )
    if fault.is_lasting or fault.is_like_new_data or fault.cause == "nan_loss":
        return *kind, step_of(fault) if fault.history else fault.first.index
    return *kind, -fault.excess


def _finding_of(fault: Fault) -> Finding:
    last, count = fault.final.value, fault.final.index + 1 - fault.first.index
    headline, course = (
        Fact("training.lasting", claim=fault.claim()),
        Fact("training.lasts", count=count, last=last),
    )
    if fault.history and fault.cause == "nan_loss" and not says_nothing(last):
        headline, course = fault.claim(), Fact("training.trained_on", last=last)
    return Finding(
        cause=fault.cause,
        level=Level.BAD_VALUE,
        headline=headline,
        certainty="shown",
        facts=[course],
        file=fault.file.path,
    )


def _finding_in_a_log(fault: Fault, faults: Sequence[Fault]) -> Finding:
    """Ranks log their mean loss, so the first to show a NaN need not be its origin."""
    first, path = fault.first, fault.file.path
    text = first.text or f"{first.value:.4g}"  # The line of a slow rise is not kept.
    finding = _finding_of(fault)
    finding.facts.insert(0, Fact("training.first_line", file=path, line=first.line, who=fault.who, text=text))
    # A loss often explodes before it turns to NaN.
    earlier = [item for item in faults if item.final is fault.final and item.cause != fault.cause]
    finding.facts += [
        Fact("training.before", file=path, line=other.first.line, claim=other.claim())
        for other in earlier[-1:]
        if other.first.index < first.index
    ]
    return finding


def _finding(fault: Fault, faults: Sequence[Fault], last_steps: LastSteps, run: Run) -> list[Finding]:
    onset = onset_of(fault, faults, last_steps)
    began, ranks = onset.fault, [who for who in onset.ranks if who.rank is not None]
    finding, step = _finding_of(fault), step_of(began)
    claim = Fact("training.on", claim=began.claim(), who=ranks)
    if began.claim() != fault.claim():
        claim = Fact("training.began", claim=claim)
    finding.facts.append(Fact("training.onset", file=began.file.path, line=began.first.line, claim=claim))
    finding.step = step if onset.is_on_few else step_of(fault)
    if onset.is_on_few:
        finding.culprits, finding.certainty = ranks, "inferred"
        finding.answer = Fact("training.own_batch", who=ranks, step=step)
        finding.facts.append(Fact("training.others_sound", who=onset.sound_ranks))
    finding.facts += filter(
        None, [rise_of_the_rate(began), growth_in(began, run.of(Step)), Fact("training.resume", step=step)]
    )
    return [finding]


def _notes(fault: Fault, faults: Sequence[Fault], last_steps: LastSteps, run: Run) -> list[Finding]:
    alike = [
        item
        for item in faults
        if item.history and (item.cause, item.quantity) == (fault.cause, fault.quantity)
    ]
    onset = onset_of(fault, alike, last_steps)
    claim = Fact(
        "training.on", claim=onset.fault.claim(), who=[who for who in onset.ranks if who.rank is not None]
    )
    step = step_of(onset.fault)
    if fault.is_like_new_data:
        return [replace(note(Fact("training.new_data", claim=claim, last=fault.final.value)), step=step)]
    steps = sorted({step_of(item) for item in alike} - {step})
    others = Fact("training.also_at", steps=steps) if steps else None
    told = replace(
        note(Fact("training.passing", claim=claim, last=fault.final.value, others=others)), step=step
    )
    return [told, *map(note, filter(None, [growth_in(onset.fault, run.of(Step))]))]
