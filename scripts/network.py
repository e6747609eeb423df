#!/usr/bin/env python3
"""Measure how exact the simulated network and the times of routine work are, and print Markdown.

The servers come from PATH. The section `maintenance` needs valkey-server 9 there too.
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

Run = dict[str, Any]
Measure = Callable[[str], Run]
Median = Callable[[Callable[[], float]], float]

PING = "--spawn redis-server -t ping_mbulk --duration 1s"


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def round_trips(measure: Measure, median: Median) -> None:
    def p50(line: str) -> float:
        return float(measure(line)["latency_us"]["p50"])

    delays = ("0", "200us", "1ms", "20ms")
    header("p50 in µs at `--rtt`", *delays)
    for name, load in {
        "One connection": "run -c 1",
        "2,000 a second": "run --rate 2k",
        "fred, one task": "clients --library fred --tasks 1",
    }.items():
        row(name, *(f"{median(partial(p50, f'{load} {PING} --rtt {rtt}')):,.0f}" for rtt in delays))


def bandwidths(measure: Measure, median: Median) -> None:
    rates = {"10mbit": 1e7, "100mbit": 1e8, "1gbit": 1e9}
    header("Share of `--bandwidth` carried", *rates)
    for name, (load, field) in {
        "Replies": ("run -t get", "bytes_received"),
        "Requests": ("run -t set", "bytes_sent"),
    }.items():

        def share(rate: str, load: str = load, field: str = field) -> float:
            run = measure(f"{load} --spawn redis-server -r 100 -d 10k --prefill --duration 2s --bandwidth {rate}")
            return float(8 * run[field] / run["seconds"] / rates[rate])

        row(name, *(f"{median(partial(share, rate)):.1%}" for rate in rates))


def depths(measure: Measure, median: Median) -> None:
    def throughput(line: str) -> float:
        return float(measure(line)["ops_per_second"])

    header("8 connections at `--rtt 5ms`", "ops/s", "8 × depth ÷ 5 ms")
    for depth in (1, 4, 16, 64):
        rate = median(partial(throughput, f"run {PING} -c 8 -P {depth} --rtt 5ms"))
        row(f"Depth {depth}", f"{rate:,.0f}", f"{8 * depth / 0.005:,.0f}")
    line = "run --embedded=null -t get -c 200 -P 16 --threads 1 --rtt 1ms --duration 2s"
    print(f"\n`{line}` gives {median(partial(throughput, line)):,.0f} ops/s.")


def logged_seconds(log: str, start: str, end: str) -> float:
    """Returns the time from the first line of the log that matches `start` to the last that matches `end`."""

    def times(pattern: str) -> list[datetime]:
        stamps = re.findall(rf"^\d+:\w (\d+ \w+ \d+ [\d:.]+) .*{pattern}", log, re.MULTILINE)
        return [datetime.strptime(f"{stamp} +0000", "%d %b %Y %H:%M:%S.%f %z") for stamp in stamps]

    return (times(end)[-1] - times(start)[0]).total_seconds()


def maintenance(measure: Measure, median: Median) -> None:
    header("Routine work", "By the log", "Median error", "Largest error")
    load = "-t set -d 100 -r 2M --prefill --rate 5k --duration 12s"
    for kind, server, flags, start, end in (
        ("full-sync", "redis-server", "--fault 1s:add-replica", "REPLICA sync started", "Finished with success"),
        ("load", "redis-server", "--fault 1s:restart", "Loading RDB produced", "DB loaded from disk"),
        ("reshard", "valkey-server", "--cluster --fault 1s:reshard", "Slot migration initiated", "Deleting keys in"),
    ):
        pairs: list[tuple[float, float]] = []

        def error(case: tuple[str, str, str, str, str], pairs: list[tuple[float, float]]) -> float:
            kind, server, flags, start, end = case
            with tempfile.TemporaryDirectory() as folder:
                log = Path(folder, "servers.log")
                run = measure(f"run --spawn '{server} --logfile {log}' {load} {flags}")
                truth = logged_seconds(log.read_text(), start, end)
            (seconds,) = (work["seconds"] for work in run["maintenance"] if work["kind"] == kind)
            pairs.append((truth, seconds - truth))
            return float(seconds - truth)

        typical = median(partial(error, (kind, server, flags, start, end), pairs))
        largest = max((pair[1] for pair in pairs), key=abs)
        truth = statistics.median(pair[0] for pair in pairs)
        row(f"`{kind}`", f"{truth:.2f} s", f"{1000 * typical:+.0f} ms", f"{1000 * largest:+.0f} ms")


SECTIONS = {"rtt": round_trips, "bandwidth": bandwidths, "depth": depths, "maintenance": maintenance}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--binary", default=Path(__file__).parent.parent / "target/release/respbench")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")

    def measure(line: str) -> Run:
        command = [options.binary, *shlex.split(line), "--json", "-"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(f"respbench {line} failed:\n{done.stderr}")
        run: Run = json.loads(done.stdout)["runs"][0]
        return run

    def median(sample: Callable[[], float]) -> float:
        return statistics.median(sample() for _ in range(options.rounds))

    for name in options.sections or SECTIONS:
        SECTIONS[name](measure, median)


if __name__ == "__main__":
    main()
