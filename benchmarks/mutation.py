"""Changes the rules of blame with mutmut, and counts the changes that fail a test.

python benchmarks/mutation.py [--sample 300] [--seed 0] [AREA...]
"""

import argparse
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target" / "mutation"
TARGET = 0.85
CONFIG = """
[tool.mutmut]
source_paths = ["src"]
only_mutate = ["*/diagnosis/*", "*/bad_values.py", "*/spikes.py"]
pytest_add_cli_args_test_selection = ["tests/cases", "tests/diagnosis", "tests/values"]
use_git_change_detection = false

[tool.pytest.ini_options]
pythonpath = ["tests"]
addopts = "-m 'not slow and not model and not torch'"
markers = ["slow", "model", "torch"]
"""


def mutmut(*arguments: str) -> str:
    command = [sys.executable, "-m", "mutmut", *arguments]
    result = subprocess.run(command, cwd=WORK, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout[-3000:] + result.stderr)
    return result.stdout


def outcomes() -> dict[str, str]:
    return dict(line.strip().split(": ") for line in mutmut("results", "--all", "true").splitlines())


def area_of(mutant: str) -> str:
    return mutant.split(".")[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=300, help="0 for all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("areas", nargs="*", help="such as crash or slow; by default all")
    options = parser.parse_args()

    # mutmut finds a package only under src/.
    shutil.rmtree(WORK, ignore_errors=True)
    shutil.copytree(ROOT / "python", WORK / "src")
    shutil.copytree(ROOT / "tests", WORK / "tests")
    (WORK / "pyproject.toml").write_text(CONFIG)
    mutmut("run", "*.ranking.*")  # Any run writes all the mutants.
    names = sorted(name for name in outcomes() if not options.areas or area_of(name) in options.areas)
    chosen = random.Random(options.seed).sample(names, min(options.sample or len(names), len(names)))
    mutmut("run", *(chosen if options.sample or options.areas else ()))

    found = outcomes()
    survivors = sorted(name for name in chosen if found[name] not in ("killed", "timeout"))
    print(*survivors, f"To see one: cd {WORK}; mutmut show NAME", sep="\n")
    tried, survived = (Counter(map(area_of, some)) for some in (chosen, survivors))
    for area, count in sorted(tried.items()):
        print(f"{area:16} {count - survived[area]:5} of {count}")
    share = 1 - len(survivors) / len(chosen)
    print(f"{share:.1%} of {len(chosen)} mutants fail a test; there are {len(names)} in all")
    sys.exit(share < TARGET)


if __name__ == "__main__":
    main()
