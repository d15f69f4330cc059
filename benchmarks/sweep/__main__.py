"""The sweep: `python -m benchmarks.sweep [DATA] [--only PART ...]`. It prints Markdown tables."""

import argparse
from pathlib import Path

from tabulate import tabulate

from . import interfaces, scenes, sizes, startup, steps
from .inputs import BatchFactory

# Each part yields the rows of one table. The first line of its docstring is the table's caption.
PARTS = {
    "steps": steps.benchmark_steps,
    "degenerate": steps.benchmark_degenerate_clouds,
    "sizes": sizes.benchmark_sizes,
    "scaling": sizes.benchmark_scaling,
    "scenes": scenes.benchmark_scenes,
    "interfaces": interfaces.benchmark_interfaces,
    "training": interfaces.benchmark_training_step,
    "startup": startup.benchmark_startup,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a dataset; default: generated shapes")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    batch_factory = BatchFactory(arguments.data)
    for name in arguments.only:
        rows = list(PARTS[name](batch_factory))
        print(f"\n## {name}\n\n{PARTS[name].__doc__.splitlines()[0]}\n")
        print(tabulate(rows, "keys", "github", disable_numparse=True), flush=True)


if __name__ == "__main__":
    main()
