"""What the example scripts share: reading a config and saving a plot."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

CONFIGS = Path(__file__).resolve().parents[1] / "configs"


def read_config(name: str, description: str | None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("config", nargs="?", type=Path, default=CONFIGS / f"{name}.toml")
    return tomllib.loads(parser.parse_args().config.read_text(encoding="utf-8"))


def save(figure: Figure, path: str) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=200, bbox_inches="tight")
    print(f"Saved {path}")
