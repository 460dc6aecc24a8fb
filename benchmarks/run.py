"""Runs the benchmarks whose names hold any of the arguments, or all of them.

Set MSACCUCMP to the vendor's tool to have it timed too.
"""

import compileall
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import gedump

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))  # The builders of synthetic dumps.

if __name__ == "__main__":
    # As pip does on installation; an editable install would otherwise be compiled on every start.
    compileall.compile_dir(Path(gedump.__file__).parent, quiet=1)
    print("| Work | gedump | Peer | Ratio | Target |\n|---|---|---|---|---|")
    for path in sorted(HERE.glob("bench_*.py")):
        for name, benchmark in vars(import_module(path.stem)).items():
            if name.startswith("bench_") and any(word in name for word in sys.argv[1:] or [""]):
                with tempfile.TemporaryDirectory() as folder:
                    benchmark(Path(folder))
