"""Every kind of file that gedump reads. A new kind is one more line here."""

from __future__ import annotations

from gedump.formats import history_file, record_file, state_files
from gedump.formats.arrays import array_file
from gedump.formats.cann import dump_records, kernel_json
from gedump.formats.collectives import collectives_file
from gedump.formats.logs import log_file
from gedump.formats.mc2 import rank_states
from gedump.formats.msprobe import module_dump
from gedump.formats.profiles import profile_file

READERS = (
    dump_records.CONTAINERS,
    dump_records.STATISTICS,
    rank_states.READER,
    module_dump.READER,
    module_dump.TABLES,
    collectives_file.READER,
    profile_file.READER,
    log_file.READER,
    array_file.READER,
    kernel_json.READER,
    record_file.READER,
    record_file.REPRODUCERS,
    history_file.READER,
    state_files.SETUPS,
    state_files.STACKS,
    dump_records.UNSUPPORTED,
)
BY_NAME = {reader.name: reader for reader in READERS}
