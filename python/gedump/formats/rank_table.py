"""HCCL's rank table, which says which rank ran on which device of which host."""

from __future__ import annotations

import msgspec

from gedump.errors import FormatError
from gedump.formats.files import AnyPath, naming, read_text

_MAX_SIZE = 64 << 20

RankTable = dict[str, dict[int, int]]
"""Server id to device id to rank."""


class _Device(msgspec.Struct):
    device_id: int | str
    rank_id: int | str


class _Server(msgspec.Struct):
    server_id: str | int
    device: list[_Device]


class _File(msgspec.Struct):
    server_list: list[_Server]


def read_rank_table(path: AnyPath) -> RankTable:
    with naming(path):
        try:
            servers = msgspec.json.decode(read_text(path, _MAX_SIZE), type=_File).server_list
        except (msgspec.DecodeError, RecursionError) as error:
            raise FormatError(f"not a rank table: {error}") from None
        table: RankTable = {}
        ranks = set()
        for server in servers:
            devices = table.setdefault(str(server.server_id).strip(), {})
            for entry in server.device:
                device, rank = _number("device_id", entry.device_id), _number("rank_id", entry.rank_id)
                if rank in ranks:
                    raise FormatError(f"rank {rank} is listed twice")
                if device in devices:
                    raise FormatError(f"device {device} of server {server.server_id} is listed twice")
                ranks.add(rank)
                devices[device] = rank
        if not ranks:
            raise FormatError("server_list holds no devices")
        return table


def _number(key: str, value: int | str) -> int:
    digits = str(value).strip()
    if not digits.isdecimal() or len(digits) > 9:
        raise FormatError(f"{key} must be a whole number, not {value!r}")
    return int(digits)
