"""Print the table of speed ratios: `make bench`, or `python -m benchmarks [NAME ...]`."""

import subprocess
import sys

from benchmarks.table import HEADER

MODULES = ("emd", "density", "jobs", "observables", "analysis", "readers", "tokenise")


def main() -> None:
    # Each module runs in a separate process, because most pin themselves to one core. Only their
    # standard output is captured, so their notes appear immediately.
    outputs = [
        subprocess.check_output([sys.executable, "-m", f"benchmarks.{module}"], text=True)
        for module in sys.argv[1:] or MODULES
    ]
    print(f"\n{HEADER}\n{''.join(outputs)}", end="")


if __name__ == "__main__":
    main()
