"""Times contenders in turns, so that a change in the machine's load meets them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Clock = Callable[[], float]


@dataclass
class Contender:
    """Only `run` is timed. It gets what `prepare` made, and `check` gets what it returned."""

    prepare: Callable[[], Any]
    run: Callable[[Any], Any]
    check: Callable[[Any], None]


def time_once(contender: Contender, checked: bool, clock: Clock = time.perf_counter) -> float:
    state = contender.prepare()
    start = clock()
    result = contender.run(state)
    seconds = clock() - start
    if checked:
        contender.check(result)
    return seconds


def race(
    contenders: Mapping[str, Contender], rounds: int, clock: Clock = time.perf_counter
) -> dict[str, list[float]]:
    """Seconds for each round, after one to warm up. That one and the last are checked."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds + 1):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            times[name].append(time_once(contenders[name], number in (0, rounds), clock))
    return {name: seconds[1:] for name, seconds in times.items()}


def report(title: str, times: Mapping[str, list[float]]) -> None:
    """Prints median times, and for each rival the median of its ratios to the first contender."""
    ours = next(iter(times.values()))
    cells = []
    for name, seconds in times.items():
        cells.append(f"{name} {1000 * statistics.median(seconds):8.1f} ms")
        if seconds is not ours:
            ratios = [theirs / own for theirs, own in zip(seconds, ours, strict=True)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            cells.append(f"ratio {statistics.median(ratios):.2f} ({spread})")
    print(f"{title:<28}" + "   ".join(cells), flush=True)
