"""Every kind of file that gedump reads. A new kind is one more entry here."""

from __future__ import annotations

from functools import partial

from gedump.formats import recognition, record_file
from gedump.formats.logs import claims
from gedump.formats.reader import Reader
from gedump.on_demand import OnDemand
from gedump.translation import N_

READERS = (
    Reader(
        name=N_("operator, overflow and exception dumps"),
        holds="operators",
        knows_name=recognition.has_container_name,
        claims=recognition.claim_container,
        read=OnDemand("formats.cann.dump_records.read_dumps"),
        open=OnDemand("formats.cann.dump_records.open_dumps"),
        has_arrays=True,
    ),
    Reader(
        name=N_("statistics"),
        holds="operators",
        knows_name=recognition.has_statistics_name,
        claims=recognition.claim_statistics,
        read=OnDemand("formats.cann.dump_records.read_statistics"),
        open=OnDemand("formats.cann.dump_records.open_tables"),
        has_arrays=True,
    ),
    Reader(
        name=N_("MC2 dumps"),
        holds="ranks",
        knows_name=recognition.has_mc2_name,
        claims=recognition.claim_mc2,
        read=OnDemand("formats.mc2.rank_states.read_files"),
        open=OnDemand("formats.mc2.rank_states.open_files"),
        has_arrays=True,
    ),
    Reader(
        name=N_("msprobe's dump.json"),
        holds="operators",
        claims=recognition.claim_module_dump,
        read=OnDemand("formats.msprobe.module_dump.read_files"),
        open=OnDemand("formats.msprobe.module_dump.open_files"),
        may_repeat=True,
        has_arrays=True,
    ),
    Reader(name="the tables that are read with a dump.json", claims=recognition.claim_module_table),
    Reader(
        name=N_("Flight Recorder dumps"),
        holds="collectives",
        knows_name=recognition.has_collectives_name,
        claims=recognition.claim_collectives,
        read=OnDemand("formats.collectives.collectives_file.read_files"),
        open=OnDemand("formats.collectives.collectives_file.open_files"),
    ),
    Reader(
        name=N_("profiles of torch_npu"),
        holds="profiles",
        knows_name=lambda file: recognition.profile_kind_by_name(file.name) is not None,
        claims=recognition.claim_profile,
        read=OnDemand("formats.profiles.profile_file.read_files"),
        open=OnDemand("formats.profiles.profile_file.open_files"),
        may_repeat=True,
    ),
    Reader(
        name=N_("logs"),
        holds="logs",
        knows_name=claims.has_cann_name,
        claims=claims.claims,
        read=OnDemand("formats.logs.log_file.read_files"),
        open=OnDemand("formats.logs.log_file.open_files"),
    ),
    Reader(
        name=N_("arrays (.npy, .npz, .safetensors, .pt)"),
        holds="operators",
        claims=recognition.claim_arrays,
        read=OnDemand("formats.arrays.array_file.read_files"),
        open=OnDemand("formats.arrays.array_file.open_files"),
        has_arrays=True,
    ),
    Reader(
        name="kernel descriptions",
        claims=recognition.claim_kernel_description,
        read=OnDemand("formats.cann.kernel_json.read_files"),
    ),
    Reader(
        name=N_("the records of watch, check and run"),
        holds="operators",
        knows_name=lambda file: (
            file.name == record_file.OF_RUN or recognition.is_of_a_process(record_file.ENDING, file)
        ),
        read=partial(record_file.read_each, record_file.read_record),
        may_repeat=True,
    ),
    # The record says all that a report needs.
    Reader(name="the reproducers of check", knows_name=record_file.is_of_a_reproducer, may_repeat=True),
    Reader(
        name="the histories of watch",
        knows_name=partial(recognition.is_of_a_process, record_file.HISTORY_ENDING),
        read=OnDemand("formats.history_file.read_files"),
        may_repeat=True,
    ),
    Reader(
        name=N_("the set-ups that watch and run record"),
        holds="operators",  # So that `compare` reads them.
        knows_name=partial(recognition.is_of_a_process, record_file.SETUP_ENDING),
        read=partial(record_file.read_each, OnDemand("formats.state_files.read_setup")),
        may_repeat=True,
    ),
    Reader(
        name="the stacks of a stall",
        knows_name=lambda file: file.name == record_file.STACKS_FILE,
        read=partial(record_file.read_each, OnDemand("formats.state_files.read_standstill")),
    ),
    Reader(
        name="unsupported dumps",
        knows_name=recognition.has_unsupported_name,
        read=OnDemand("formats.cann.dump_records.read_unsupported"),
        open=OnDemand("formats.cann.dump_records.refuse"),
        has_arrays=True,
    ),
)
BY_NAME = {reader.name: reader for reader in READERS}
