"""The command line of `metaroce soak`, and the faults that it brings about."""

import argparse
import random
import statistics
import time
from collections.abc import Iterator

from metaroce import Error
from metaroce.lab import Fabric
from metaroce.lab.schedule import number
from metaroce.soak.coordinator import Coordinator, Weight

# What a process may hold at the end beyond what it held once warm. QPs' queues come and go with their load.
SLACK = {"heap": 1 << 20, "resident": 8 << 20, "descriptors": 0, "threads": 0}
WEIGHINGS = 200


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="metaroce soak",
        description="Run mixed operations on 8 processes in the lab, with loss, reordering, corruption, "
        "plane failures, kills, resets, unequal MTUs, unmapped pages and a third host's packets. "
        "Check every byte and every completion, and that nothing leaks or hangs.",
    )
    add = result.add_argument
    add("--minutes", type=number, default=30, metavar="N", help="how long (default 30)")
    add("--pause", type=number, default=1000, metavar="MS", help="between rounds (default 1000)")
    add("--seed", type=int, default=random.getrandbits(32), metavar="N", help="of the work and the faults")
    return result


def faults(fabric: Fabric, coordinator: Coordinator, dice: random.Random) -> Iterator[bool]:
    """Each step brings one change about, or yields False to be tried again at once."""
    while True:
        for plane in range(fabric.planes):
            fabric.plane(plane).set(
                loss=dice.choice([0, 0.001, 0.01, 0.1]),
                reorder=dice.choice([0, 0, 0.05]),
                delay_ms=dice.choice([0, 0, 0, 2]),
                rate_mbps=dice.choice([0, 100, 1000]),
            )
        yield True
        plane = dice.randrange(fabric.planes)
        link = dice.choice([fabric.plane(plane), fabric.towards(dice.choice(fabric.hosts), plane)])
        dice.choice([link.kill, link.down])()
        coordinator.totals["plane failures"] += 1
        yield True
        for heals in dice.sample([True, False], 2):
            if heals:
                link.heal()
            while not heals and not coordinator.kill_one():
                yield False
            yield True


def levels(weights: list[Weight]) -> dict[str, tuple[float, float]]:
    """The medians of the second quarter of the run, and of the last."""
    quarter = max(len(weights) // 4, 1)
    parts = weights[-3 * quarter:][:quarter], weights[-quarter:]
    early, late = ({name: statistics.median(each[name] for each in part) for name in SLACK} for part in parts)
    return {name: (early[name], late[name]) for name in SLACK}


def judge(weights: list[Weight], host: str) -> None:
    found = levels(weights)
    changes = (f"{name} {early:,.0f} -> {late:,.0f}" for name, (early, late) in found.items())
    print(f"{host}:", ", ".join(changes))
    for name, (early, late) in found.items():
        if late > early + SLACK[name]:
            raise Error(f"a leak on {host}: {name} grew from {early:,.0f} to {late:,.0f}")


def summary(coordinator: Coordinator) -> str:
    totals = ", ".join(f"{count:,} {name}" for name, count in sorted(coordinator.totals.items()))
    worst = "at worst {round:.1f} s for a round, {failure:.1f} s to fail after a kill"
    return f"{totals}; {worst.format(**coordinator.longest)}"


def soak(fabric: Fabric, coordinator: Coordinator, dice: random.Random, seconds: float) -> None:
    coordinator.weigh()
    while not all(worker.weights for worker in coordinator.survivors):  # The time counts from when they run.
        coordinator.step()
        time.sleep(0.01)
    changes = faults(fabric, coordinator, dice)
    start = time.monotonic()
    next_change, next_weighing, next_line = 0.0, 0.0, 60
    while (elapsed := time.monotonic() - start) < seconds:
        coordinator.step()
        if elapsed >= next_change and next(changes):
            next_change = elapsed + dice.uniform(0, min(5, seconds / 10))
        if elapsed >= next_weighing:
            coordinator.weigh()
            next_weighing += seconds / WEIGHINGS
        if elapsed >= next_line:
            print(f"minute {next_line // 60}: {summary(coordinator)}", flush=True)
            next_line += 60
        time.sleep(0.01)
    coordinator.is_ending = True
    while coordinator.connections:
        coordinator.step()
        time.sleep(0.01)
    coordinator.dismiss()


def main(arguments: list[str]) -> int:
    options = parser().parse_args(arguments)
    if options.minutes < 0.1:
        raise Error("a soak takes at least 0.1 minutes")
    print(f"seed {options.seed}", flush=True)
    dice = random.Random(options.seed)
    with Fabric(hosts=4, planes=2) as fabric:
        coordinator = Coordinator(fabric, dice, options.pause / 1000)
        soak(fabric, coordinator, dice, options.minutes * 60)
    print(summary(coordinator))
    for worker in coordinator.survivors:
        judge(worker.weights, worker.host.name)
    print("Passed: nothing wrong, lost, doubled, hung or leaked.")
    return 0
