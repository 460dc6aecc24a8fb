"""HCCL's rank table, which says which rank ran on which device of which host."""

from __future__ import annotations

import os

import msgspec

from gedump.errors import FormatError
from gedump.records.where import Where
from gedump.storage.file import File
from gedump.storage.writing import AnyPath, naming
from gedump.translation import tr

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
            servers = msgspec.json.decode(File.at(os.fspath(path)).text(_MAX_SIZE), type=_File).server_list
        except (msgspec.DecodeError, RecursionError) as error:
            raise FormatError(tr("not a rank table: {error}", error=error)) from None
        table: RankTable = {}
        ranks = set()
        for server in servers:
            devices = table.setdefault(str(server.server_id).strip(), {})
            for entry in server.device:
                device, rank = _number("device_id", entry.device_id), _number("rank_id", entry.rank_id)
                if rank in ranks:
                    raise FormatError(tr("rank {rank} is listed twice", rank=rank))
                if device in devices:
                    raise FormatError(
                        tr(
                            "device {device} of server {server_id} is listed twice",
                            device=device,
                            server_id=server.server_id,
                        )
                    )
                ranks.add(rank)
                devices[device] = rank
        if not ranks:
            raise FormatError(tr("server_list holds no devices"))
        return table


def rank_in(table: RankTable, where: Where, *, is_only_host: bool) -> int | None:
    """With one server and one host, their names need not match."""
    servers = list(table) if is_only_host and len(table) == 1 else where.host_names
    server = next((name for name in servers if name in table), None)
    return None if server is None or where.device is None else table[server].get(where.device)


def _number(key: str, value: int | str) -> int:
    digits = str(value).strip()
    if not digits.isdecimal() or len(digits) > 9:
        raise FormatError(tr("{key} must be a whole number, not {value!r}", key=key, value=value))
    return int(digits)
