"""The command line and output of the paper reproductions."""

import argparse
import sys
from pathlib import Path

from matplotlib.figure import Figure

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from common import load, parser, print_table, split

__all__ = ["arguments", "load", "print_table", "save", "split"]


def arguments(description: str | None) -> argparse.Namespace:
    """Read the options that every script here takes."""
    options = parser(description)
    options.add_argument(
        "--quick", action="store_true", help="a short run on scikit-learn's digits"
    )
    options.add_argument(
        "--output", type=Path, default=Path("figures"), help="folder for the pictures"
    )
    return options.parse_args()


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"Wrote {path}\n")
