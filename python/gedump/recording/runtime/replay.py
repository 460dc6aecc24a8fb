"""A launch on disk, in the layout that CANN's operator tools replay."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import struct
import tempfile

from gedump.errors import ArgumentError, FileError
from gedump.recording.runtime.launch_records import FuncContext, LaunchContext
from gedump.recording.runtime.protocol import Memory
from gedump.storage.writing import make_private_folder, naming, write_file

_MAGICS = {"mix": "", "vector": "_AIVEC", "cube": "_AICUBE"}
_MAX_TENSOR_SIZE = 10 << 30
_UNKNOWN_LENGTH = (1 << 64) - 1
_ELF_FLAGS = slice(0x30, 0x34)


def save_launch(context: LaunchContext, directory: str, memory: Memory) -> str:
    """The folder appears whole or not at all."""
    folder = os.path.join(directory, f"dumpData_{context.device_id}_{context.launch_id}")
    tensors = _tensors(context)
    if context.func_context.core_type not in _MAGICS:
        raise ArgumentError("only AI Core kernels can be replayed")
    if ";" in folder:
        raise ArgumentError(
            f"{folder}: the replay layout separates paths with semicolons, so none may hold one"
        )
    if os.path.lexists(folder):
        raise FileError(errno.EEXIST, "a saved launch is never replaced", folder)
    make_private_folder(directory)
    with naming(directory):
        draft = tempfile.mkdtemp(".tmp", ".gedump-", directory)

    def save(name: str, data: bytes) -> str:
        write_file(os.path.join(draft, name), data, is_dump=True)
        return os.path.join(folder, name)

    try:
        function, tiling = context.func_context, context.args_context.tiling
        config = {
            "bin_path": save("aicore_binary.o", _binary(function, getattr(memory, "soc_name", ""))),
            "block_dim": str(context.block_dim),
            "device_id": str(context.device_id),
            "ffts": "Y" if context.mem_info and context.mem_info.is_ffts else "N",
            "input_path": ";".join(
                save(f"input_{index}.bin", memory.read(addr, size)) if size else "n"
                for index, (addr, size) in enumerate(tensors)
            ),
            "input_size": ";".join(str(size) for _, size in tensors),
            "kernel_name": re.sub("_mix_ai[cv]$", "", function.kernel_name),
            "magic": "RT_DEV_BINARY_MAGIC_ELF" + _MAGICS[function.core_type],
            "old_mode": "0",
        }
        if tiling:
            config["tiling_data_path"] = f"{save('input_tiling.bin', tiling)};{len(tiling)}"
        if function.tiling_key is not None:
            config["tiling_key"] = str(function.tiling_key)
        save("kernel_config.bin", json.dumps(config, separators=(",", ":")).encode())
        with naming(folder):
            os.rename(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder


def _tensors(context: LaunchContext) -> list[tuple[int, int]]:
    infos = context.mem_info.input_params_addr_infos if context.mem_info else []
    tensors = [(addr, 0 if size == _UNKNOWN_LENGTH else size) for addr, size in infos]
    if not tensors:
        raise ArgumentError(f"no tensors were archived for launch {context.launch_id}")
    for index, (addr, size) in enumerate(tensors):
        if size > _MAX_TENSOR_SIZE or (size and not addr):
            raise ArgumentError(
                f"tensor {index} has {size} bytes at {addr:#x}; it needs an address and 10 GiB or less"
            )
    return tensors


def _binary(function: FuncContext, soc_name: str) -> bytes:
    """Atlas A2's replay wants the kind of core in the ELF flags."""
    binary = bytearray(function.binary)
    if soc_name.startswith("Ascend910B") and binary[_ELF_FLAGS] == struct.pack("<I", 0x810000):
        binary[_ELF_FLAGS] = struct.pack("<I", 0x930000 if function.core_type == "vector" else 0x940000)
    return bytes(binary)
