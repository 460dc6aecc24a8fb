"""The entries of `numerics`."""

from __future__ import annotations

from gedump.diagnosis.nan.details import Repeats
from gedump.records.base import Execution
from gedump.records.statistics import tensor_statistics
from gedump.records.where import natural_key
from gedump.report.results import Findings, Numeric
from gedump.report.tensors import spots_lines, statistics_table, with_type
from gedump.report.terminal import Rows
from gedump.report.wording import abridged, commas, levels, phrase, say, show_command
from gedump.translation import N_, tr

_KINDS = {"nan": "NaN", "inf": "Inf", "saturation": N_("Saturation"), "overflow_record": N_("Overflow")}
_HOW = {
    "operator": N_("{what} begins in {operator}"),
    "outside": N_("{what} arrives from outside at {operator}"),
    "unknown": N_("{what} is first seen in {operator}"),
}
_MAX_TENSORS_IN_JSON = 32
_MAX_TENSORS = 8


def numeric_of(repeats: Repeats) -> Numeric:
    """The only code that fills the keys for the first occurrence, and those for all, such as `steps`."""
    from gedump.diagnosis.dataflow import held_tensors
    from gedump.diagnosis.nan.occurrences import Reach

    first, wheres = repeats.occurrences[0], [item.record.where for item in repeats.occurrences]
    record, where = first.record, wheres[0]
    numeric = Numeric(
        kind=first.kind,
        benign=first.reach is Reach.HARMLESS,
        op_name=first.op_name,
        op_type=None,
        file=record.file.path,
        source=first.source,
        evidence=list(map(say, first.facts)),
        linked_by=first.linked_by,
        spread=first.spread,
        last_affected=first.last_affected,
        host=where.host,
        device=where.device,
        model=where.model,
        step=where.step,
        run=where.run,
        rank=where.rank,
        time=record.at.iso(),
        repeats=len(wheres) - 1,
        hosts=sorted({where.host for where in wheres}, key=natural_key),
        devices=sorted({where.device for where in wheres if where.device is not None}),
        steps=sorted({where.step for where in wheres if where.step is not None}),
        first_ranks=repeats.first_ranks,
        tensors=[],
        is_weight=first.is_weight,
    )
    if isinstance(record, Execution):
        numeric.op_type, numeric.site = record.op_type, record.site or None
        numeric.tensors = list(map(tensor_statistics, held_tensors(record)[:_MAX_TENSORS_IN_JSON]))
    if first.overflow:
        numeric.record_file, numeric.causes = first.overflow.file.path, first.overflow.causes
    return numeric


def operator_name(finding: Numeric) -> str:
    if finding.op_name is None:
        return tr("an unknown operator")
    return with_type(finding.op_name, finding.op_type)


def numeric_headline(finding: Numeric, findings: Findings) -> str:
    """It names the host and the run where the findings have several."""
    how = N_("{what} recorded for {operator}") if finding.kind == "overflow_record" else _HOW[finding.source]
    if finding.is_weight:
        how = N_("{what} in a weight of {operator}")
    elif finding.time is None and not finding.op_type:
        how = N_("{what} in {operator}")
    host = findings.shown_host(finding.host)
    # A record of `watch` has no times, and has a run only if there are several.
    has_runs = finding.time is None or any(other.run != finding.run for other in findings.numerics[:1000])
    run = finding.run if has_runs else None
    # A folder that is named after a rank does not tell the device.
    rank = finding.rank if finding.time is None else None
    device = finding.device if rank is None else None
    where = levels(host=host, run=run, rank=rank, device=device, model=finding.model, step=finding.step)
    return commas([tr(how, what=tr(_KINDS[finding.kind]), operator=operator_name(finding)), where])


def numeric_rows(finding: Numeric, findings: Findings) -> Rows:
    answer = operator_name(finding)
    if finding.is_weight:
        answer = tr("a weight of {operator}", operator=answer)
    elif finding.source == "outside":
        answer = tr("unknown: the values were bad before {operator} ran", operator=answer)
    elif finding.source == "unknown":
        answer = tr("unknown: {operator}, or something before it", operator=answer)
    places = [phrase("hosts {hosts}", hosts=abridged(finding.hosts, 4))] if len(finding.hosts) > 1 else []
    places += [phrase("{numbers:list device}", numbers=finding.devices)] if len(finding.devices) > 1 else []
    places += [phrase("{numbers:list step}", numbers=finding.steps)] if len(finding.steps) > 1 else []
    repeats = commas([phrase("{count:count time}", count=finding.repeats + 1), *places])
    where = levels(host=findings.shown_host(finding.host) or None, rank=finding.rank, run=finding.run)
    return [
        (N_("Culprit"), [answer]),
        (N_("Where"), [where] if where and (finding.time or finding.rank is not None) else []),
        (N_("Why"), finding.evidence),
        (N_("Code"), [finding.site] if finding.site else []),
        (N_("Values"), spots_lines(finding.spots)),
        (N_("Seen"), [repeats] if finding.repeats else []),
        (N_("Tensors"), abridged(statistics_table(finding.tensors), _MAX_TENSORS + 1)),
        (N_("Next"), [show_command(finding.file)]),
    ]


def _what(finding: Numeric) -> str:
    is_negative = finding.kind == "inf" and not any(tensor.pos_inf for tensor in finding.tensors)
    return "-Inf" if is_negative else tr(_KINDS[finding.kind])


def other_numeric_rows(findings: Findings) -> Rows:
    """What an overflow record's operator holds is in the record's own entry."""
    numerics, verdict = findings.numerics, findings.verdict
    recorded = {finding.file for finding in numerics if finding.record_file}
    others = [
        finding
        for finding in numerics
        if finding is not verdict
        and not finding.benign
        and (finding.record_file or finding.file not in recorded)
    ]
    lines = ["; ".join([numeric_headline(item, findings), *item.causes]) for item in others[:7]]
    benign = [
        tr(
            "{what} in {operator}: {reason}",
            what=_what(item),
            operator=operator_name(item),
            reason=item.evidence[-1],
        )
        for item in numerics
        if item.benign
    ]
    return [(N_("Also"), abridged(lines + [""] * len(others[7:]), 7)), (N_("Benign"), abridged(benign, 4))]
