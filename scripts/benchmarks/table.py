"""Print timings: each contestant as it ends, and then Markdown tables of the speed-ups."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from benchmarks.contest import Case, Timing

BASELINE = "baseline "
# Adam has no stopping rule, so its time is whatever number of steps it is given.
NOT_PEERS = f"jaxlin|{BASELINE}|vmapped Adam"
# Below this many bytes of `X`, the peak is mostly that of the libraries.
LARGE_DATA = 1e8


class Row(NamedTuple):
    title: str
    group: str
    ours: Timing
    rival_name: str
    rival: Timing

    @property
    def speed_ups(self) -> tuple[float, float]:
        return self.rival.first / self.ours.first, self.rival.warm / self.ours.warm


def _digits(value: float, count: int = 3) -> str:
    return np.format_float_positional(value, count, fractional=False, trim="-")


def peers_of(timings: dict[str, Timing]) -> dict[str, Timing]:
    return {name: timing for name, timing in timings.items() if not re.match(NOT_PEERS, name)}


def rows_of(case: Case, timings: dict[str, Timing]) -> list[Row]:
    """Each of ours beside the peers' best first and warm calls, and beside its baseline."""
    rows, peers = [], peers_of(timings)
    for name in filter(lambda name: name.startswith("jaxlin"), timings):
        main = name == next(iter(case.contestants))
        title, group = (case.title, case.group) if main else (f"{case.title}: {name}", "")
        if peers:
            fastest = min(peers, key=lambda peer: peers[peer].first)
            rival = peers[fastest]._replace(warm=min(peer.warm for peer in peers.values()))
            rows.append(Row(title, group, timings[name], fastest, rival))
        if baseline := timings.get(BASELINE + name):
            rows.append(Row(title, "against the baseline", timings[name], "baseline", baseline))
    return rows


def print_title(case: Case) -> None:
    print(f"\n{case.title}\n{'first s':>41}{'warm s':>10}{'peak MB':>9}")


def print_timing(name: str, timing: Timing) -> None:
    first, warm, memory, size, note = timing
    note += f"; peak {memory / size:.2f}× X" if size > LARGE_DATA else ""
    print(f"  {name:<30}{first:9.4f}{warm:10.4f}{memory / 1e6:9.0f}  {note}", flush=True)


def print_tables(rows: Sequence[Row]) -> None:
    print(
        "\n| Case | First call, s | Fastest peer | Its first call, s | Speed-up | Warm, s "
        "| Warm speed-up | jaxlin's accuracy | The peer's |\n|---|--:|---|--:|--:|--:|--:|---|---|"
    )
    groups = defaultdict(list)
    for row in rows:
        first, warm = row.speed_ups
        groups[row.group].append(row.speed_ups)
        print(
            f"| {row.title} | {_digits(row.ours.first)} | {row.rival_name} "
            f"| {_digits(row.rival.first)} | {_digits(first, 2)}× | {_digits(row.ours.warm)} "
            f"| {_digits(warm, 2)}× | {row.ours.note} | {row.rival.note} |"
        )
    print("\n| Group | Cases | Geometric mean, first calls | Least | Warm |\n|---|--:|--:|--:|--:|")
    for group in filter(None, groups):
        firsts, warms = zip(*groups[group], strict=True)
        figures = geometric_mean(firsts), min(firsts), geometric_mean(warms)
        print(f"| {group} | {len(firsts)} |", *(f"{_digits(ratio, 2)}× |" for ratio in figures))
