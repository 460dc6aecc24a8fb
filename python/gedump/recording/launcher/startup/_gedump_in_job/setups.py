"""Writes down how this process is set up. It imports nothing of the job's, and starts no device."""

from __future__ import annotations

import json
import os
import platform
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

# A job may import these late or never, so only their metadata is the same on every host.
_PACKAGES = (
    "torch_npu",
    "numpy",
    "transformers",
    "deepspeed",
    "megatron-core",
    "mindspeed",
    "vllm",
    "vllm-ascend",
)
# None may hold a secret, a path or an address, or differ from host to host by design.
_VARIABLES = """
    ACLNN_CACHE_LIMIT ASCEND_LAUNCH_BLOCKING ATB_LLM_LCOC_ENABLE ATB_MATMUL_SHUFFLE_K_ENABLE
    CLOSE_MATMUL_K_SHIFT COMBINED_ENABLE CPU_AFFINITY_CONF CUBLAS_WORKSPACE_CONFIG CUDA_DEVICE_MAX_CONNECTIONS
    CUDA_LAUNCH_BLOCKING HCCL_ALGO HCCL_BUFFSIZE HCCL_CONNECT_TIMEOUT HCCL_DETERMINISTIC HCCL_EXEC_TIMEOUT
    HCCL_INTRA_PCIE_ENABLE HCCL_INTRA_ROCE_ENABLE HCCL_OP_EXPANSION_MODE INF_NAN_MODE_ENABLE
    INF_NAN_MODE_FORCE_DISABLE LCCL_DETERMINISTIC MULTI_STREAM_MEMORY_REUSE NCCL_ALGO NCCL_PROTO
    NPU_ASD_ENABLE NVIDIA_TF32_OVERRIDE OMP_NUM_THREADS PYTHONHASHSEED PYTORCH_CUDA_ALLOC_CONF
    PYTORCH_NPU_ALLOC_CONF TASK_QUEUE_ENABLE
""".split()  # noqa: SIM905
_FLAGS: dict[str, Callable[[Any], object]] = {
    "deterministic algorithms": lambda torch: torch.are_deterministic_algorithms_enabled(),
    "float32 matmul precision": lambda torch: torch.get_float32_matmul_precision(),
    "cudnn.deterministic": lambda torch: torch.backends.cudnn.deterministic,
    "cudnn.benchmark": lambda torch: torch.backends.cudnn.benchmark,
    "default dtype": lambda torch: torch.get_default_dtype(),
}
_DRIVER_FILE = "/usr/local/Ascend/driver/version.info"
_MAX_GROUPS = 8
_MAX_LENGTH = 100


def _version_in(path: str) -> str | None:
    with suppress(OSError), open(path, errors="replace") as file:
        found = re.search(r"^version=(\S+)", file.read(1 << 16), re.IGNORECASE | re.MULTILINE)
        return found[1] if found else None
    return None


@lru_cache(maxsize=1)
def installed_versions(torch: Any) -> dict[str, str]:
    import importlib.metadata

    toolkit = os.environ.get("ASCEND_HOME_PATH", "/usr/local/Ascend/ascend-toolkit/latest")
    found = {
        "driver": _version_in(_DRIVER_FILE),
        "CANN": _version_in(f"{toolkit}/{platform.machine()}-linux/ascend_toolkit_install.info"),
        "Python": platform.python_version(),
        "torch": str(torch.__version__),
    }
    for package in _PACKAGES:
        with suppress(Exception):
            found[package] = importlib.metadata.version(package)
    return {name: version for name, version in found.items() if version}


def _software(torch: Any) -> dict[str, object]:
    values: dict[str, object] = dict(installed_versions(torch))
    for name, read in _FLAGS.items():
        with suppress(Exception):  # Not every release has each.
            values[name] = read(torch)
    values.update((name, os.environ[name]) for name in _VARIABLES if name in os.environ)
    return values


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, (tuple, list)) else [value]
    return 0 < len(items) <= 4 and all(isinstance(item, (bool, int, float)) for item in items)


def settings_of(optimizer: Any) -> dict[str, object]:
    """Its numbers. Those of a later group of weights are listed where they differ from the first's."""
    values: dict[str, object] = {"optimizer": type(optimizer).__name__}
    for number, group in enumerate(optimizer.param_groups[:_MAX_GROUPS]):
        for key, value in group.items():
            if key != "params" and _is_plain(value) and values.get(key) != value:
                values[f"{key} of group {number}" if number else str(key)] = value
    return values


def write_setup(path: str, torch: Any, rank: int | None, optimizer_settings: dict[str, object]) -> None:
    parts = {"software": _software(torch), "training": {"seed": torch.initial_seed(), **optimizer_settings}}
    content: dict[str, object] = {
        "format": 3,
        "host": socket.gethostname(),
        "rank": rank,
        "written": time.time(),
    }
    for part, values in parts.items():
        content[part] = {name: ascii(str(value))[1:-1][:_MAX_LENGTH] for name, value in values.items()}
    # A kill must not leave half a file, and no reader takes a name that begins with a dot for evidence.
    unfinished = os.path.join(os.path.dirname(path), f".{socket.gethostname()}-{threading.get_native_id()}")
    with open(unfinished, "w") as file:
        file.write(json.dumps(content, indent=1))
    os.replace(unfinished, path)
