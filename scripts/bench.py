#!/usr/bin/env python3
"""Measure respbench beside the redis-benchmark and valkey-benchmark on PATH, and print Markdown.

The tool under test has one core and its server another. Tools take turns within a round, so that drift in
the machine cancels. Each figure is the median over rounds, with its 95% interval. Needs Linux.
"""

import argparse
import contextlib
import json
import math
import os
import random
import shlex
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SERVER_CPU, CLIENT_CPU = sorted(os.sched_getaffinity(0))[:2]
PEERS = [peer for peer in ("redis-benchmark", "valkey-benchmark") if shutil.which(peer)]
TURN_SECONDS, TURNS_IN_A_ROUND = 0.03, 12
FEWEST_ROUNDS = 6
# Name, connections, pipeline, requests, command.
CELLS = [
    ("get-c1", 1, 1, 25_000, "GET key:__rand_int__"),
    ("get-c50", 50, 1, 70_000, "GET key:__rand_int__"),
    ("get-c1000", 1000, 1, 70_000, "GET key:__rand_int__"),
    ("get-p16", 50, 16, 800_000, "GET key:__rand_int__"),
    ("get-p64", 50, 64, 1_600_000, "GET key:__rand_int__"),
    ("get-p256", 50, 256, 3_840_000, "GET key:__rand_int__"),
    ("set-p16", 50, 16, 800_000, "SET key:__rand_int__ " + "x" * 256),
    ("lrange-p4", 50, 4, 80_000, "LRANGE mylist 0 99"),
    ("get-64k", 50, 1, 20_000, "GET key:__rand_int__"),
]
VALUE_BYTES = {"get-64k": 64 << 10}


@dataclass
class Usage:
    cpu_seconds: float
    seconds: float
    output: str


@dataclass
class Bench:
    respbench: str
    rounds: int
    soak_seconds: int

    def take_turns(self, commands: dict[str, str]) -> dict[str, list[Usage]]:
        usages: dict[str, list[Usage]] = {name: [] for name in commands}
        for turn in range(self.rounds):
            for name in list(commands)[:: -1 if turn % 2 else 1]:
                usages[name].append(run(commands[name]))
        return usages

    def null_server(self, value_bytes: int = 32) -> contextlib.AbstractContextManager[int]:
        return server(f"{self.respbench} serve null -d {value_bytes} -p {{port}}")


def pinned(cpu: int, command: str) -> list[str]:
    return ["taskset", "-c", str(cpu), *shlex.split(command)]


def run(command: str, watch: Callable[[int], None] | None = None) -> Usage:
    with tempfile.TemporaryFile("w+") as output:
        started = time.monotonic()
        child = subprocess.Popen(pinned(CLIENT_CPU, command), stdout=output, stderr=subprocess.DEVNULL)
        if watch:
            watch(child.pid)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - started
        if status:
            sys.exit(f"failed: {command[:200]}")
        output.seek(0)
        return Usage(usage.ru_utime + usage.ru_stime, seconds, output.read())


def free_port() -> int:
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return int(spare.getsockname()[1])


@contextlib.contextmanager
def server(command: str) -> Iterator[int]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        words = pinned(SERVER_CPU, command.format(port=port))
        child = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            for _ in range(200):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            else:
                sys.exit(f"did not start: {command}")
            yield port
        finally:
            child.kill()
            child.wait()


def redis(flags: str = "--port {port}") -> contextlib.AbstractContextManager[int]:
    return server(f"redis-server --bind 127.0.0.1 --save '' {flags}")


def median(samples: Iterable[float], form: str = ".2f") -> str:
    """With the order statistics that hold the true median at least 95 times in 100, whatever the distribution."""
    values = sorted(samples)
    count = len(values)
    outside = max(k for k in range(count) if sum(math.comb(count, i) for i in range(k + 1)) <= 0.025 * 2**count)
    return f"{statistics.median(values):{form}} ({values[outside]:{form}} to {values[-1 - outside]:{form}})"


def cpu_ratios(usages: dict[str, list[Usage]], over: str, under: str) -> list[float]:
    return [a.cpu_seconds / b.cpu_seconds for a, b in zip(usages[over], usages[under])]


def against_best_peer(usages: dict[str, list[Usage]], name: str) -> str:
    return median(min((cpu_ratios(usages, peer, name) for peer in PEERS), key=statistics.median))


def table(*rows: list[str]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def first_run(usage: Usage) -> Any:
    return json.loads(usage.output)["runs"][0]


def cost(bench: Bench) -> None:
    rows = [["Load", "Thousands per CPU-second", "Times the better peer", "With `--io poll`"]]
    for name, connections, pipeline, requests, command in CELLS:
        with bench.null_server(VALUE_BYTES.get(name, 32)) as port:
            flags = f"-p {port} -c {connections} -P {pipeline} -n {requests} -r 1000000 -q"
            ours = f"{bench.respbench} run {flags} --threads 1 --command '{command}'"
            peers = {peer: f"{peer} {flags} {command}" for peer in PEERS}
            usages = bench.take_turns({**peers, "auto": ours, "poll": f"{ours} --io poll"})
            score = median((requests / usage.cpu_seconds / 1e3 for usage in usages["auto"]), ",.0f")
            rows.append([name, score, against_best_peer(usages, "auto"), against_best_peer(usages, "poll")])
    table(*rows)


def deployments(bench: Bench) -> None:
    def compare(name: str, flags: str) -> list[str]:
        load = f"{flags} -c 48 -P 16 -n 480000 -r 1000000 -t get -q"
        tools = {peer: f"{peer} {load}" for peer in PEERS}
        usages = bench.take_turns({**tools, "ours": f"{bench.respbench} run {load} --threads 1"})
        return [name, against_best_peer(usages, "ours")]

    rows = [["GET at depth 16 on a real Redis", "Times the better peer, per CPU-second"]]
    with contextlib.ExitStack() as stack:
        node = "--port {{port}} --cluster-enabled yes --cluster-port {}"
        ports = [stack.enter_context(redis(node.format(free_port()))) for _ in range(3)]
        run("redis-cli --cluster-yes --cluster create " + " ".join(f"127.0.0.1:{port}" for port in ports))
        while any("cluster_state:ok" not in run(f"redis-cli -p {port} cluster info").output for port in ports):
            time.sleep(0.1)
        rows.append(compare("Cluster of three", f"-p {ports[0]} --cluster"))
    with tempfile.TemporaryDirectory() as folder:
        key, cert = f"{folder}/key.pem", f"{folder}/cert.pem"
        run(f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout {key} -out {cert}")
        with redis(f"--port 0 --tls-port {{port}} --tls-cert-file {cert} --tls-key-file {key} --tls-auth-clients no") as port:
            rows.append(compare("TLS", f"-p {port} --tls --insecure"))
    table(*rows)


def against_first(bench: Bench, heading: str, commands: dict[str, str]) -> None:
    usages, (first, *others) = bench.take_turns(commands), commands
    table([heading, f"CPU against {first}"], *([name, median(cpu_ratios(usages, name, first))] for name in others))


def dialects(bench: Bench) -> None:
    with bench.null_server() as port:
        flags = f"-p {port} -c 50 -P 16 -n 800000 -r 1000000 -t get -q"
        memtier = "-t 1 -c 50 --pipeline 16 -n 16000 --ratio 0:1 --key-maximum 999999 --hide-histogram"
        against_first(bench, "GET at depth 16", {
            "`respbench run`": f"{bench.respbench} run {flags} --threads 1",
            "`respbench redis-benchmark`": f"{bench.respbench} redis-benchmark {flags}",
            "`respbench valkey-benchmark`": f"{bench.respbench} valkey-benchmark {flags}",
            "`respbench memtier`": f"{bench.respbench} memtier -s 127.0.0.1 -p {port} {memtier}",
        })


def workloads(bench: Bench) -> None:
    count = 5_120_000
    with bench.null_server() as port, tempfile.NamedTemporaryFile("w") as log, tempfile.NamedTemporaryFile("w") as rows:
        log.writelines(f'{1.7e9 + n / 1e6:.6f} [0 10.0.0.7:{n % 50}] "GET" "key:{n % 10**6:012}"\n' for n in range(count))
        rows.writelines(["id,text\n", *(f"{n:012},{'x' * 100}\n" for n in range(100_000))])
        log.flush()
        rows.flush()
        ours, load = f"{bench.respbench} run -p {port} --threads 1 -q", f"-r 1M -P 256 -n {count}"
        mix = "--command 'GET __key__' --weight 9 --command 'SET __key__ __data__' --keys zipf -d 64-1024"
        groups = (f"--group '--name {name} -t get -r 1M -c 25 -P 256 -n {count // 2}'" for name in "ab")
        against_first(bench, "At depth 256", {
            "a plain GET": f"{ours} {load} -t get",
            "Zipf keys": f"{ours} {load} -t get --keys zipf",
            "9:1 GET and SET, Zipf keys, 64 to 1,024 bytes": f"{ours} {load} {mix}",
            "Sequences of four": f"{ours} -r 1M -P 64 -n {count // 4} --command '{' ; '.join(['GET __key__'] * 4)}'",
            "Two groups": f"{ours} {' '.join(groups)}",
            "A MONITOR log, with both readings of it": f"{ours} -P 256 --replay {log.name} --speed max",
            "SET of 100 bytes": f"{ours} {load} -t set -d 100",
            "The same from a CSV file": f"{ours} -P 256 -n {count} --data {rows.name} --command 'SET key:__field:id__ __field:text__'",
        })


def neighbours(bench: Bench) -> None:
    with bench.null_server() as port:
        search = "--vectors random:100kx128 --hold-out 1000 --command 'GET __query__' --recall-prefix doc: -n 1"
        usages = bench.take_turns({"search": f"{bench.respbench} run -p {port} {search} -q"})["search"]
    table(["True neighbours", "Seconds"], ["1,000 queries among 100,000 vectors of 128", median(usage.seconds for usage in usages)])


def rates(bench: Bench) -> None:
    loads = ("--rate 10k", "--rate 200k -P 64", "--rate 200k -P 64 --linger 100us", "--rate 1M -P 64")
    rows = [["Load", "Share of a core, %", "Median send lag, µs", "p99 send lag, µs"]]
    with bench.null_server() as port:
        ours = f"{bench.respbench} run -p {port} -t get --duration 1s --threads 1 --json -"
        for flags, usages in bench.take_turns({flags: f"{ours} {flags}" for flags in loads}).items():
            lags = (median((first_run(usage)["send_lag_us"][name] for usage in usages), ",.0f") for name in ("p50", "p99"))
            rows.append([f"`{flags}`", median((100 * usage.cpu_seconds / usage.seconds for usage in usages), ".0f"), *lags])
    table(*rows)


def run_watching_memory(command: str) -> tuple[Usage, list[float]]:
    """Also gives the peak resident MiB so far, every 20 ms. A child's rusage would include Python's own."""
    peaks: list[float] = []

    def watch(pid: int) -> None:
        while "VmHWM" in (status := Path(f"/proc/{pid}/status").read_text()):
            if "taskset" not in status.splitlines()[0]:
                peaks.append(int(status.split("VmHWM:")[1].split()[0]) / 1024)
            time.sleep(0.02)

    return run(command, watch), peaks


def memory(bench: Bench) -> None:
    rows = [["Load", "Peak memory, MiB"]]
    with bench.null_server() as port:
        for flags in ("-c 50 -P 16 -n 1M", "-c 50 -P 16 -n 10M", "-c 10000 -n 200k"):
            command = f"{bench.respbench} run -p {port} -t get -q {flags}"
            rows.append([f"`{flags}`", median((run_watching_memory(command)[1][-1] for _ in range(bench.rounds)), ".1f")])
    table(*rows)


def soak(bench: Bench) -> None:
    with bench.null_server() as port:
        flags = f"-p {port} -t get --rate 1M -P 64 --duration {bench.soak_seconds} --threads 1 --json -"
        usage, peaks = run_watching_memory(f"{bench.respbench} run {flags}")
    marks = [f"{peaks[int(len(peaks) * share)]:.1f} MiB" for share in (0.1, 0.5, 0.98)]
    table(
        ["Seconds at a million a second", "Achieved", "Peak memory a tenth in", "Halfway", "At the end"],
        [str(bench.soak_seconds), f"{first_run(usage)['ops_per_second']:,.0f}", *marks],
    )


def draw_in_turns(commands: dict[str, str], port: int, rounds: int) -> dict[str, list[float]]:
    """Each tool's commands a second in each round. All stay connected, and are woken one at a time for a moment."""
    with contextlib.ExitStack() as stack:
        watcher = stack.enter_context(socket.create_connection(("127.0.0.1", port)))

        def progress() -> tuple[int, float]:
            watcher.sendall(b"INFO stats\r\n")
            return int(watcher.recv(1 << 16).split(b"total_commands_processed:")[1].split()[0]), time.monotonic()

        def turn(child: subprocess.Popen[bytes]) -> float:
            child.send_signal(signal.SIGCONT)
            time.sleep(TURN_SECONDS / 4)
            before, start = progress()
            time.sleep(TURN_SECONDS)
            after, end = progress()
            child.send_signal(signal.SIGSTOP)
            if child.poll() is not None:
                sys.exit(f"ended early: {child.args!r}")
            return (after - before) / (end - start)

        children = {}
        for name, command in commands.items():
            child = children[name] = subprocess.Popen(pinned(CLIENT_CPU, command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            stack.callback(child.wait)
            stack.callback(child.kill)
            time.sleep(0.3)
            child.send_signal(signal.SIGSTOP)
        drawn = {name: [0.0] * rounds for name in commands}
        for number in range(rounds * TURNS_IN_A_ROUND):
            for name in random.sample(list(commands), len(commands)):
                drawn[name][number // TURNS_IN_A_ROUND] += turn(children[name]) / TURNS_IN_A_ROUND
        return drawn


def real_redis(bench: Bench) -> None:
    rows = [["Depth", "Thousands a second", "Times the better peer", "With `--io poll`"]]
    with redis() as port:
        run(f"{bench.respbench} run -p {port} -t get -r 100k -d 200 --prefill -n 1")
        for depth in (1, 16, 32, 128):
            flags = f"-p {port} -c 50 -P {depth} -n 64000000 -r 100000 -t get -q"
            ours = f"{bench.respbench} run {flags} --threads 1"
            tools = {**{peer: f"{peer} {flags}" for peer in PEERS}, "auto": ours, "poll": f"{ours} --io poll"}
            drawn = draw_in_turns(tools, port, bench.rounds)
            best = max((drawn[peer] for peer in PEERS), key=statistics.median)
            ratios = (median(own / theirs for own, theirs in zip(drawn[io], best)) for io in ("auto", "poll"))
            rows.append([str(depth), median((rate / 1e3 for rate in drawn["auto"]), ",.0f"), *ratios])
    table(*rows)


SECTIONS = {section.__name__: section for section in (cost, deployments, dialects, workloads, real_redis, rates, neighbours, memory, soak)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--respbench", default="target/release/respbench", type=Path)
    parser.add_argument("--rounds", default=9, type=int)
    parser.add_argument("--soak-seconds", default=300, type=int)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    if args.rounds < FEWEST_ROUNDS:
        parser.error(f"an interval needs at least {FEWEST_ROUNDS} rounds")
    if not PEERS:
        parser.error("put redis-benchmark or valkey-benchmark on PATH")
    if not args.respbench.exists():
        parser.error(f"{args.respbench} does not exist; run cargo build --release")
    print(", ".join(run(f"{tool} --version").output.split(" (")[0].split(" sha")[0].strip() for tool in (*PEERS, "redis-server")))
    print()
    bench = Bench(shlex.quote(str(args.respbench.resolve())), args.rounds, args.soak_seconds)
    for name in args.sections or SECTIONS:
        SECTIONS[name](bench)


if __name__ == "__main__":
    main()
