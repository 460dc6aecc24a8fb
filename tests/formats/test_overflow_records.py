"""CANN's own records of an overflow."""

import shutil
import struct

import gedump
from synth.values import summary


def test_overflow_records_are_joined_to_their_operators(data):
    findings = gedump.analyze(data / "operator-dumps" / "20260101120200")
    records = [item for item in findings.numerics if item.kind == "overflow_record"]
    assert [item.op_name for item in records] == [f"mul_{task}" for task in range(57, 64)]
    assert findings.verdict is records[0]
    assert records[0].causes == ["AI Core: integer overflow", "AI Core: overflow in a conversion to float16"]
    assert [item.causes for item in records[1:3]] == [
        ["DHA Atomic Add: overflow"],
        ["L2 Atomic Add: overflow"],
    ]
    assert all(item.tensors[0].count for item in records)


def test_an_overflow_record_alone_is_a_finding_and_a_blank_one_a_problem(data, tmp_path):
    record = tmp_path / "Opdebug.Node_OpDebug.1.563.1798219181377472"
    shutil.copy(next(data.rglob(record.name)), record)
    assert summary(tmp_path) == (1, [(None, "overflow_record", False)])
    record.write_bytes(record.read_bytes()[:-2048] + bytes(2048))
    assert summary(tmp_path) == (2, [])
    record.write_bytes(
        record.read_bytes()[:-2048] + struct.pack("<6I", 0x5A5A5A5A, 0, 1, 9, 0, 0).ljust(2048)
    )
    assert "acc_type 9" in gedump.analyze(tmp_path).problems[0].message
