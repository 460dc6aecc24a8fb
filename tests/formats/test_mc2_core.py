import json
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, strategies as st

import gedump
from gedump import BlockStage, DumpParams, ExceptionDump, GedumpError, Header, collect, gather

REGION = 55808
i32, u32, u64 = st.integers(-(2**31), 2**31 - 1), st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1)


class Memory:
    def __init__(self, ranges):
        self.ranges = ranges

    def read(self, addr, size):
        for start, data in self.ranges.items():
            if start <= addr and addr + size <= start + len(data):
                return bytes(data[addr - start : addr - start + size])
        raise OSError("unmapped")


@given(st.tuples(*[i32] * 6, u32, u32, u64), st.lists(u64, min_size=1, max_size=70))
def test_header_matches_struct(fields, counters):
    packed = struct.pack(f"<6i2IQ{len(counters)}Q", *fields, *counters)
    header = Header(*fields, counters)
    assert header.to_bytes() == packed
    assert Header.from_bytes(packed) == header == pickle.loads(pickle.dumps(header))


@given(u64, st.lists(u64, max_size=20), st.tuples(u64, u64, u64, u64))
def test_records_match_struct(stage, cycles, params):
    packed = struct.pack(f"<{len(cycles) + 1}Q", stage, *cycles)
    assert BlockStage(stage, cycles).to_bytes() == packed
    assert BlockStage.from_bytes(bytearray(packed)) == BlockStage(current_stage=stage, stage_cycle=cycles)
    assert DumpParams(*params).to_bytes() == struct.pack("<4Q", *params)
    assert DumpParams.from_bytes(struct.pack("<4Q", *params)) == DumpParams(*params)


@pytest.mark.parametrize(
    ("record", "size"), [(Header, 40), (Header, 50), (BlockStage, 0), (BlockStage, 12), (DumpParams, 33)]
)
def test_a_wrong_length_is_refused(record, size):
    with pytest.raises(GedumpError, match=f"found {size}"):
        record.from_bytes(bytes(size))


@given(
    st.integers(0, 40),
    st.sampled_from([0, 1, 2, 3, 4, 8, 16, 32, 64, 65]),
    st.integers(0, 90),
    st.integers(0, 9),
)
def test_gather_matches_numpy(count, length, stride, offset):
    source = np.random.default_rng(0).integers(0, 256, offset + max(count - 1, 0) * stride + length, np.uint8)
    expected = np.lib.stride_tricks.as_strided(source[offset:], (count, length), (stride, 1)).ravel()
    assert np.array_equal(gather(source.tobytes(), count, length, stride, offset=offset), expected)


def test_gather_fills_out_even_when_it_is_the_source():
    array = np.arange(8, dtype=np.uint8)
    out = array[2:6]
    assert gather(array, 2, 2, 1, offset=1, out=out) is out
    assert array.tolist() == [0, 1, 1, 2, 2, 3, 6, 7]


@pytest.mark.parametrize(
    "arguments", [(2, 4, 5), (2**63, 4, 0), (3, 1, 2**63), (-1, 1, 1), (2**70, 1, 1)], ids=str
)
def test_gather_refuses_blocks_outside_the_source(arguments):
    with pytest.raises(GedumpError):
        gather(bytes(8), *arguments)


@pytest.mark.parametrize("out", [bytes(4), bytearray(5)])
def test_gather_refuses_an_unfit_out(out):
    with pytest.raises(GedumpError):
        gather(bytes(8), 2, 2, 2, out=out)


def replay(script, region):
    cores = {}
    for call in script["calls"]:
        key = call["block"], call["aiv"]
        core = cores.get(key, ExceptionDump(1, 1, core=key[0], is_aiv=key[1]))
        if call["op"] == "Init":
            cores[key] = core = ExceptionDump(
                call["stage_num"],
                call["block_num"] * call["sub_block_num"],
                core=key[0],
                is_aiv=key[1],
                op_type=call["op_type"],
                exec_slots=script["exec_slots"],
                version=script["cann_version"],
            )
            addr, size = int(call["tiling_addr"], 16), call["tiling_size"]
            core.init(region, pattern(addr, size) if addr else None, tiling_size=size)
        elif call["op"] == "UpdateStage":
            core.update_stage(call["stage"], call["cycle"])
        else:
            shape = {
                name: call[name]
                for name in ("size", "block_count", "block_len", "src_stride")
                if name in call
            }
            core.dump(int(call["addr"], 16), **shape)


def pattern(addr, size):
    return bytes(at % 251 + 1 for at in range(addr, addr + size))


@pytest.mark.parametrize("number", range(1, 7))
def test_recording_and_collecting_give_the_vendors_bytes(data, number):
    (case,) = (data / "mc2-vectors").glob(f"0{number}-*")
    script = json.loads((case / "script.json").read_text())
    region, base = bytearray(REGION), int(script["region_base"], 16)
    replay(script, region)
    assert region == (case / "region.bin").read_bytes()

    ranges = {
        int(item["addr"], 16): pattern(int(item["addr"], 16), item["size"]) for item in script["memory"]
    }
    collected = collect(Memory({base: region, **ranges}), base, exec_slots=script["exec_slots"])
    assert collected.data == (case / "packed.bin").read_bytes()
    assert bool(collected.failed_entries) == ("failed-copy" in case.name)

    dump = gedump.open(case / "packed.bin")
    assert dump.problem is None
    assert dump.header == Header.from_bytes(region[: 40 + 8 * script["exec_slots"]])


@given(
    st.integers(1, 12),
    st.integers(1, 6),
    st.integers(1, 3),
    st.binary(max_size=37),
    st.lists(
        st.tuples(st.integers(0, 50), st.integers(1, 5), st.integers(1, 9), st.integers(0, 20)), max_size=4
    ),
)
def test_what_is_recorded_is_read_back(tmp_path_factory, stages, cores, slots, tiling, blocks):
    region, memory = bytearray(REGION), pattern(0, 200)
    for index in range(cores):
        core = ExceptionDump(stages, cores, core=index, exec_slots=slots)
        core.init(region, tiling)
        for stage in range(stages):
            core.update_stage(stage, 1000 + 100 * stage + index * (stages > 1))
        for start, *shape in blocks:
            core.dump(1 << 20 | start, *shape)
    path = tmp_path_factory.mktemp("round") / "mc2_exception_info_Mine.1.2.20260101000000000"
    path.write_bytes(collect(Memory({0x100: region, 1 << 20: memory}), 0x100, exec_slots=slots).data)

    dump = gedump.open(path)
    assert (dump.header.exec_times, dump.tiling_bytes) == ([1] + [0] * (slots - 1), tiling)
    assert [core.stage for core in dump.cores] == [stages - 1] * cores
    expected = [
        b"".join(memory[start + n * stride :][:size] for n in range(count))
        for start, count, size, stride in blocks
    ]
    assert [array.tobytes() for array in dump.regions.values()] == expected


def test_a_record_that_does_not_fit_is_an_error():
    region = bytearray(REGION)
    with pytest.raises(GedumpError, match="does not fit"):
        ExceptionDump(9, 300, core=256).init(region)
    assert not any(region)


def test_collect_refuses_a_region_without_magic_and_an_absurd_payload():
    region = bytearray(REGION)
    with pytest.raises(GedumpError, match="magic"):
        collect(Memory({0: region}), 0)
    core = ExceptionDump(1, 1)
    core.init(region)
    core.dump(8, 2**40, 8, 0)
    with pytest.raises(GedumpError, match="past the limit"):
        collect(Memory({0: region}), 0)
