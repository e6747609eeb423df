#!/usr/bin/env python3
"""Prints the figures of docs/clients.md as Markdown, in about ten minutes.

It starts its own servers on loopback, and needs redis-server and redis-cli.
docs/clients.md says how to build the binaries.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TASKS, POOL = "10000", "15"
LIBRARIES = ["fred", "redis-rs", "redis-rs-bb8"]
TRIALS = ["--trials", "12", "--warmup", "300ms", "--duration", "1500ms"]
PAIRS, PAIR_SECONDS = 41, 0.5
# With so many pairs left out at each end, the rest hold the true median 95 times in 100.
OUTSIDE = 13

Run = dict[str, Any]


def output(*words: str) -> str:
    done = subprocess.run(words, capture_output=True, text=True, timeout=900, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr or done.stdout[-2000:]}")
    return done.stdout


def ask(port: int, *words: str) -> str:
    command = ["redis-cli", "-p", str(port), *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=10, check=False).stdout


def wait_for(port: int, question: str, is_ready: Callable[[str], bool]) -> None:
    deadline = time.monotonic() + 30
    while not is_ready(ask(port, *question.split())):
        if time.monotonic() > deadline:
            sys.exit(f"the server on port {port} did not become ready ({question})")
        time.sleep(0.05)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def start_redis(stack: ExitStack, *, clustered: bool) -> int:
    port, bus = free_ports(2)
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--save", ""]
    if clustered:
        command += ["--cluster-enabled", "yes", "--cluster-port", str(bus)]
        command += ["--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"]
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    stack.callback(server.kill)
    wait_for(port, "PING", lambda answer: "PONG" in answer)
    return port


def start_cluster(stack: ExitStack) -> int:
    """Three primaries with a replica each."""
    ports = [start_redis(stack, clustered=True) for _ in range(6)]
    addresses = [f"127.0.0.1:{port}" for port in ports]
    output("redis-cli", "--cluster", "create", *addresses, "--cluster-replicas", "1", "--cluster-yes")
    for port in ports:
        wait_for(port, "CLUSTER INFO", lambda answer: "cluster_state:ok" in answer)
        wait_for(port, "CLUSTER SLOTS", lambda answer: answer.count("127.0.0.1") == len(ports))
    return ports[0]


class Collector(BaseHTTPRequestHandler):
    """Takes spans and discards them, so that only the sender's cost shows."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def measure(binary: str, port: int, library: str, *flags: str) -> Run:
    load = ["--library", library, "--tasks", TASKS, "--pool", POOL, *flags]
    run: Run = json.loads(output(binary, "clients", "-p", str(port), *load, "--json", "-"))["runs"][0]
    if not run["reconciliation"]["agrees"]:
        sys.exit(f"{' '.join(load)}: the server's count differs from ours")
    return run


def table(binary: str, port: int, title: str, sides: dict[str, str], *flags: str) -> None:
    """Compares the sides, which map a name to its flags, with the first."""
    load = ["-p", str(port), "--tasks", TASKS, "--pool", POOL, *TRIALS, *flags, "--names", ",".join(sides)]
    result = json.loads(output(binary, "compare", *load, *(f"--side={side}" for side in sides.values()), "--json", "-"))
    if not all(run["reconciliation"]["agrees"] for run in result["runs"]):
        sys.exit(f"{title}: the server's count differs from ours")
    print(f"\n| {title} | Commands a second | Against the first | 95% interval | p50 ms | p99 ms |")
    print("|---|--:|--:|--:|--:|--:|")
    names = list(sides)
    for name in names:
        is_first = name == names[0]
        rows = {row["metric"]: row for row in result["comparisons"] if is_first or row["candidate"] == name}
        value = "baseline_value" if is_first else "candidate_value"
        speed = rows["ops_per_second"]
        ratio = "|" if is_first else f"{speed['ratio']:.2f} | {speed['low']:.2f}–{speed['high']:.2f}"
        latencies = " | ".join(f"{rows[metric][value] / 1000:,.1f}" for metric in ["p50", "p99"])
        print(f"| {name} | {speed[value]:,.0f} | {ratio} | {latencies} |", flush=True)
    for warning in {one["message"] for run in result["runs"] for one in run["warnings"] if one["code"] == "tracing"}:
        print(warning, file=sys.stderr)


def tracing_table(traced: str, port: int) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        feature = measure(traced, port, "fred", "-n", "1")["environment"]["library"]["tracing-feature"]
        otlp = f"--trace otlp=http://127.0.0.1:{collector.server_port}"
        sides = {"fred not tracing": "--library fred"}
        sides |= {f"{library} with `--trace otlp`": f"--library {library} {otlp}" for library in LIBRARIES[:2]}
        table(traced, port, f"Built with `{feature}`", sides)
        collector.shutdown()


def harness_row(binary: str, bare: str, port: int, library: str) -> None:
    earlier = measure(binary, port, library, "--duration", "1s")
    requests, threads = str(int(earlier["ops_per_second"] * PAIR_SECONDS)), str(earlier["environment"]["threads"])
    ours: list[float] = []
    theirs: list[float] = []
    for turn in range(2 * PAIRS):
        ask(port, "FLUSHALL")
        # Each goes first in turn, so that drift favours neither.
        if turn % 4 in (0, 3):
            ours.append(measure(binary, port, library, "-n", requests)["ops_per_second"])
        else:
            theirs.append(float(output(bare, library, str(port), TASKS, POOL, requests, threads)))
    costs = sorted(1 - one / other for one, other in zip(ours, theirs, strict=True))
    rates = f"{statistics.median(theirs):,.0f} | {statistics.median(ours):,.0f}"
    print(f"| {library} | {rates} | {statistics.median(costs):.1%} | {costs[OUTSIDE]:.1%} to {costs[-1 - OUTSIDE]:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of respbench")
    parser.add_argument("bare", nargs="?", help="the bare_clients example, for the cost of the harness")
    parser.add_argument("--traced", help="a release build with a tracing feature, for the cost of tracing")
    arguments = parser.parse_args()
    binary = arguments.binary

    with ExitStack() as servers:
        port = start_redis(servers, clustered=False)
        plain = {library: f"--library {library}" for library in LIBRARIES}
        sides = {}
        for library in [*LIBRARIES[:2], "raw"]:
            sides[library] = f"--library {library}"
            sides[f"{library} without auto-pipelining"] = f"--library {library} --auto-pipeline off"
        sides["redis-rs-bb8"] = plain["redis-rs-bb8"]
        sides["redis-rs-bb8 with `--checkout-ping`"] = "--library redis-rs-bb8 --checkout-ping"
        table(binary, port, "One server", sides)
        with ExitStack() as nodes:
            entry = start_cluster(nodes)
            table(binary, entry, "A cluster of three with replicas", plain, "--cluster")
            table(binary, entry, "GET from its replicas", plain, "--cluster", "--read-from", "replica")
        if arguments.traced:
            tracing_table(arguments.traced, port)

        machine = measure(binary, port, "fred", "-n", "1")["environment"]
        server = f"{machine['server']['name']} {machine['server']['version']}"
        print(f"\n{machine['cpu']}, {machine['cores']} cores shared with {server}; ", end="")
        print(f"Tokio workers: {machine['threads']}.")
        if arguments.bare:
            print(f"\n| Library | Bare loop | respbench | Median cost | 95% interval of {PAIRS} pairs |")
            print("|---|--:|--:|--:|--:|")
            for library in ["fred", "redis-rs-bb8"]:
                harness_row(binary, arguments.bare, port, library)


if __name__ == "__main__":
    main()
