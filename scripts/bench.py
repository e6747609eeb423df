#!/usr/bin/env python3
"""Measure respbench beside the redis-benchmark and valkey-benchmark on PATH, and print Markdown.

The tool under test has one core and its server another. Tools take turns within a round, and each
ratio is the median over rounds, so that drift in the machine cancels. Needs Linux.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SERVER_CPU, CLIENT_CPU = sorted(os.sched_getaffinity(0))[:2]
PEERS = [peer for peer in ("redis-benchmark", "valkey-benchmark") if shutil.which(peer)]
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
]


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

    def null_server(self) -> contextlib.AbstractContextManager[int]:
        return server(f"{self.respbench} serve null -d 32 -p {{port}}")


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


def cpu_ratio(usages: dict[str, list[Usage]], over: str, under: str) -> float:
    return statistics.median(a.cpu_seconds / b.cpu_seconds for a, b in zip(usages[over], usages[under]))


def against_best_peer(usages: dict[str, list[Usage]], name: str) -> str:
    return f"{min(cpu_ratio(usages, peer, name) for peer in PEERS):.2f}"


def table(*rows: list[str]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def first_run(usage: Usage) -> Any:
    return json.loads(usage.output)["runs"][0]


def cost(bench: Bench) -> None:
    rows = [["Load", "Requests per CPU-second", "Times the better peer", "With `--io poll`"]]
    with bench.null_server() as port:
        for name, connections, pipeline, requests, command in CELLS:
            flags = f"-p {port} -c {connections} -P {pipeline} -n {requests} -r 1000000 -q"
            ours = f"{bench.respbench} run {flags} --threads 1 --command '{command}'"
            peers = {peer: f"{peer} {flags} {command}" for peer in PEERS}
            usages = bench.take_turns({**peers, "auto": ours, "poll": f"{ours} --io poll"})
            score = requests / statistics.median(usage.cpu_seconds for usage in usages["auto"])
            rows.append([name, f"{score:,.0f}", against_best_peer(usages, "auto"), against_best_peer(usages, "poll")])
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


def workloads(bench: Bench) -> None:
    with bench.null_server() as port:
        flags = f"-p {port} -c 50 -P 16 -n 1600000 -r 1000000 -q"
        mix = "--command 'GET __key__' --weight 9 --command 'SET __key__ __data__' --keys zipf -d 64-1024"
        memtier = "-t 1 -c 50 --pipeline 16 -n 32000 --ratio 0:1 --key-maximum 999999 --hide-histogram"
        usages = bench.take_turns({
            "plain": f"{bench.respbench} run {flags} --threads 1 -t get",
            "9:1 GET and SET, Zipf keys, 64 to 1024 bytes": f"{bench.respbench} run {flags} --threads 1 {mix}",
            "`respbench redis-benchmark`": f"{bench.respbench} redis-benchmark {flags} -t get",
            "`respbench valkey-benchmark`": f"{bench.respbench} valkey-benchmark {flags} -t get",
            "`respbench memtier`": f"{bench.respbench} memtier -s 127.0.0.1 -p {port} {memtier}",
        })
    rows = [[name, f"{cpu_ratio(usages, name, 'plain'):.2f}"] for name in usages if name != "plain"]
    table(["At depth 16", "CPU against `respbench run -t get`"], *rows)


def replay(bench: Bench) -> None:
    commands = 5_000_000
    with bench.null_server() as port, tempfile.NamedTemporaryFile("w") as log:
        log.writelines(f'{1.7e9 + n / 1e6:.6f} [0 10.0.0.7:{n % 50}] "GET" "key:{n % 10**6:012}"\n' for n in range(commands))
        log.flush()
        flags = f"-p {port} --replay {log.name} --speed max -P 256 --threads 1 -q"
        usages = bench.take_turns({"replay": f"{bench.respbench} run {flags}"})["replay"]
    score = commands / statistics.median(usage.cpu_seconds for usage in usages)
    table(["Replay", "Commands per CPU-second"], ["A MONITOR log", f"{score:,.0f}"])


def rates(bench: Bench) -> None:
    rows = [["Rate", "Driver", "Achieved", "Unsent", "Median send lag", "p99 send lag"]]
    with bench.null_server() as port:
        for rate, depth in ((10_000, 1), (1_000_000, 64)):
            for io in ("uring", "poll"):
                flags = f"-p {port} -t get --rate {rate} -P {depth} --duration 2s --io {io} --threads 1"
                result = first_run(run(f"{bench.respbench} run {flags} --json -"))
                lags = [f"{result['send_lag_us'][name]:.0f} µs" for name in ("p50", "p99")]
                rows.append([f"{rate:,}", io, f"{result['ops_per_second']:,.0f}", str(result["ledger"]["unsent"]), *lags])
    table(*rows)


def run_watching_memory(command: str) -> tuple[Usage, list[float]]:
    """Also gives the peak resident MiB so far, every 20 ms. A child's rusage would include Python's own."""
    peaks: list[float] = []

    def watch(pid: int) -> None:
        while "VmHWM" in (status := Path(f"/proc/{pid}/status").read_text()):
            if "respbench" in status.splitlines()[0]:
                peaks.append(int(status.split("VmHWM:")[1].split()[0]) / 1024)
            time.sleep(0.02)

    return run(command, watch), peaks


def memory(bench: Bench) -> None:
    rows = [["Load", "Peak memory"]]
    with bench.null_server() as port:
        for flags in ("-c 50 -P 16 -n 1M", "-c 50 -P 16 -n 10M", "-c 10000 -n 200k"):
            _, peaks = run_watching_memory(f"{bench.respbench} run -p {port} -t get -q {flags}")
            rows.append([f"`{flags}`", f"{peaks[-1]:.1f} MiB"])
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


def real_redis(bench: Bench) -> None:
    rows = [["GETs a second from one Redis", *PEERS, "respbench", "With `--spin`"]]
    with redis() as port:
        run(f"{bench.respbench} run -p {port} -t get -r 1M -d 200 --prefill -n 1")
        for depth, requests in ((1, 150_000), (32, 1_920_000)):
            flags = f"-p {port} -c 50 -P {depth} -n {requests} -r 1000000 -t get -q"
            tools = {peer: f"{peer} {flags}" for peer in PEERS}
            ours = f"{bench.respbench} run {flags} --threads 1"
            usages = bench.take_turns({**tools, "ours": ours, "spin": f"{ours} --spin"})
            rates = (requests / statistics.median(usage.seconds for usage in own) for own in usages.values())
            rows.append([f"Depth {depth}", *(f"{rate:,.0f}" for rate in rates)])
    table(*rows)


SECTIONS = {section.__name__: section for section in (cost, deployments, workloads, replay, rates, memory, real_redis, soak)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--respbench", default="target/release/respbench", type=Path)
    parser.add_argument("--rounds", default=5, type=int)
    parser.add_argument("--soak-seconds", default=300, type=int)
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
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
