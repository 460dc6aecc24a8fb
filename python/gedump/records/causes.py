"""For each cause: how a headline says it, and what to do next."""

from __future__ import annotations

from typing import NamedTuple

_BLOCKING = "run again with ASCEND_LAUNCH_BLOCKING=1 to find the line of code that launches it"


class Cause(NamedTuple):
    phrase: str
    """It follows the name of a rank."""
    advice: tuple[str, ...]
    blames_the_rank: bool = True
    """Otherwise the call, the operator or the installation is at fault, on whichever rank it ran."""


CAUSES = {
    "aicore_error": Cause(
        "hit an AI Core error", (_BLOCKING, "check the indexes and shapes that it is given")
    ),
    "aicore_timeout": Cause(
        "ran a kernel that did not finish",
        (_BLOCKING, "look for a very large input, or a loop without an end"),
    ),
    "kernel_assert": Cause(
        "failed a kernel's assertion",
        ("check the input data, such as an index or a token id out of range", _BLOCKING),
    ),
    "aicpu_error": Cause(
        "hit an AI CPU error",
        ("read this process's device log, in debug/device-N, for the reason", _BLOCKING),
    ),
    "copy_error": Cause(
        "failed in a memory copy",
        (
            "look for a buffer that is too short, or was freed while in use",
            "run again with ASCEND_LAUNCH_BLOCKING=1",
        ),
    ),
    "out_of_memory": Cause("ran out of memory", ("use a smaller batch or sequence, or more devices",)),
    "resource_limit": Cause(
        "used up the device's streams or events",
        ("create fewer streams and process groups, and stop other processes on the device",),
    ),
    "hccl_timeout": Cause(
        "did not arrive in a collective",
        (
            "look at what that rank was doing: loading data, saving, or another branch",
            "set TORCH_HCCL_TRACE_BUFFER_SIZE=2000 and HCCL_ENTRY_LOG_ENABLE=1 to see each rank's last calls",
        ),
    ),
    "hccl_connect": Cause(
        "did not answer when HCCL connected",
        (
            "check that the rank started, and that its host and device can be reached",
            "if it is only slow, raise HCCL_CONNECT_TIMEOUT",
        ),
    ),
    "hccl_mismatch": Cause(
        "called a collective with other arguments than its peers",
        (
            "make all ranks call the same collectives with the same sizes and dtypes",
            "set HCCL_ENTRY_LOG_ENABLE=1 to log every call",
        ),
    ),
    "hccl_config": Cause(
        "has a wrong HCCL setting",
        (
            "check the HCCL_* variables and the rank table",
            "stop earlier processes that still hold a port or a device",
        ),
        False,
    ),
    "network": Cause(
        "lost a network link",
        ("check the port with hccn_tool -i DEVICE -link -g, then the cable and the switch",),
    ),
    "hardware": Cause(
        "has a hardware fault", ("check the device with npu-smi info -t health, and run the job without it",)
    ),
    "bad_argument": Cause(
        "made a call with a bad argument",
        ("correct the shape, dtype or value that the message names",),
        False,
    ),
    "unsupported_operator": Cause(
        "used an operator that has no kernel for its inputs",
        ("cast the inputs to a supported dtype, run the operator on the CPU, or update CANN",),
        False,
    ),
    "compile_error": Cause(
        "could not compile an operator",
        ("try torch.npu.set_compile_mode(jit_compile=False), and install CANN's kernel package",),
        False,
    ),
    "environment": Cause(
        "hit a set-up problem",
        (
            "check that the driver, CANN, its kernel package and torch_npu have matching versions",
            "source set_env.sh, and check the visible devices with npu-smi info",
        ),
        False,
    ),
    "graph_capture": Cause(
        "failed while it captured a graph",
        ("capture fewer graphs, and do not synchronize during a capture", "run in eager mode to confirm it"),
        False,
    ),
    "process_exit": Cause(
        "died",
        (
            "look in dmesg on its host for the out-of-memory killer",
            "set PYTHONFAULTHANDLER=1 to get a stack from a crash",
        ),
    ),
    "host_error": Cause("raised an exception", ("start at that line of code; it shows no NPU error",)),
    "undecided": Cause(
        "failed with an error that gedump does not know",
        ("add the plog files of all ranks; they are in ~/ascend/log by default",),
    ),
}
