"""Starts a Python job under `gedump run`."""

import os
import subprocess
import sys


def command_of(folder, *options):
    return [sys.executable, "-m", "gedump", "run", "-o", str(folder / "evidence"), *options, "--"]


def start(folder, *arguments, options=(), **environ):
    return subprocess.Popen(
        [*command_of(folder, *options), sys.executable, *map(str, arguments)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | environ,
        text=True,
        start_new_session=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )
