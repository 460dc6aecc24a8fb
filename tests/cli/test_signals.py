import subprocess
import sys

import pytest

_IN_A_FINALIZER = """
import signal, time
from gedump.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)

class Dropped:
    def __del__(self):
        signal.raise_signal(signal.{name})

@main.command()
def work():
    Dropped()
    for _ in range(2000):
        time.sleep(0.01)

main(["work"])
"""


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", 130)])
def test_a_signal_that_arrives_in_a_finalizer_still_ends_the_command(name, status):
    result = subprocess.run([sys.executable, "-c", _IN_A_FINALIZER.format(name=name)], capture_output=True)
    assert (result.returncode, result.stderr) == (status, b"")
