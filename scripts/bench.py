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
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SERVER_CPU, CLIENT_CPU = sorted(os.sched_getaffinity(0))[:2]
PEERS = [peer for peer in ("redis-benchmark", "valkey-benchmark") if shutil.which(peer)]
EXAMPLES = shlex.quote(str(Path(__file__).resolve().parent.parent / "examples"))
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
# The process ids of the servers that are running.
SERVERS: list[int] = []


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


def pinned(cpus: Sequence[int], command: str) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cpus)), *shlex.split(command)]


def run(command: str, watch: Callable[[int], None] | None = None, cpus: Sequence[int] = (CLIENT_CPU,), exit_code: int = 0) -> Usage:
    with tempfile.TemporaryFile("w+") as output:
        started = time.monotonic()
        child = subprocess.Popen(pinned(cpus, command), stdout=output, stderr=subprocess.DEVNULL)
        if watch:
            watch(child.pid)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - started
        if os.waitstatus_to_exitcode(status) != exit_code:
            sys.exit(f"failed: {command[:200]}")
        output.seek(0)
        return Usage(usage.ru_utime + usage.ru_stime, seconds, output.read())


def free_port() -> int:
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return int(spare.getsockname()[1])


@contextlib.contextmanager
def server(command: str, cpus: Sequence[int] = (SERVER_CPU,)) -> Iterator[int]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        words = pinned(cpus, command.format(port=port))
        child = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        SERVERS.append(child.pid)
        try:
            for _ in range(200):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            else:
                sys.exit(f"did not start: {command}")
            yield port
        finally:
            SERVERS.remove(child.pid)
            child.kill()
            child.wait()


def redis(flags: str = "--port {port}") -> contextlib.AbstractContextManager[int]:
    return server(f"redis-server --bind 127.0.0.1 --save '' {flags}")


@contextlib.contextmanager
def deployment(kind: str) -> Iterator[str]:
    """Starts real servers, and yields the flags that lead to them."""
    with contextlib.ExitStack() as stack:
        if kind == "cluster":
            node = "--port {{port}} --cluster-enabled yes --cluster-port {}"
            ports = [stack.enter_context(redis(node.format(free_port()))) for _ in range(3)]
            run("redis-cli --cluster-yes --cluster create " + " ".join(f"127.0.0.1:{port}" for port in ports))
            deadline = time.monotonic() + 30
            while any("cluster_state:ok" not in run(f"redis-cli -p {port} cluster info").output for port in ports):
                if time.monotonic() > deadline:
                    sys.exit("the cluster did not form")
                time.sleep(0.1)
            yield f"-p {ports[0]} --cluster"
        elif kind == "shards":
            yield " ".join(f"--shard 127.0.0.1:{stack.enter_context(redis())}" for _ in range(3))
        elif kind == "tls":
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            key, cert = f"{folder}/key.pem", f"{folder}/cert.pem"
            run(f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout {key} -out {cert}")
            flags = f"--port 0 --tls-port {{port}} --tls-cert-file {cert} --tls-key-file {key} --tls-auth-clients no"
            yield f"-p {stack.enter_context(redis(flags))} --tls --insecure"
        elif kind == "memcached":
            port = stack.enter_context(server("memcached -l 127.0.0.1 -t 1 -m 1024 -u nobody -p {port}"))
            yield f"-u memcache://127.0.0.1:{port}"
        else:
            yield f"-p {stack.enter_context(redis())}"


def write_monitor_log(path: str, commands: int, keys: int, clients: int = 50) -> None:
    with open(path, "w") as log:
        log.writelines(f'{1.7e9 + n / 1e6:.6f} [0 10.0.0.7:{50000 + n % clients}] "GET" "key:{n * 7919 % keys:012}"\n' for n in range(commands))


def write_rows(path: str, rows: int) -> None:
    with open(path, "w") as file:
        file.writelines(["id,text\n", *(f"{n:012},{'x' * 100}\n" for n in range(rows))])


def many_commands(count: int) -> str:
    return " ".join(f"--command 'GET {number}:__id__'" for number in range(count))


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
    for name, kind in (("Cluster of three", "cluster"), ("TLS", "tls")):
        with deployment(kind) as target:
            rows.append(compare(name, target))
    table(*rows)


@dataclass
class EverydayLoad:
    name: str
    deployment: str
    flags: str
    # The commands whose keys are prefilled first.
    reads: str = "-t get -d 100"
    exit_code: int = 0


ZRANGE = "--command 'ZRANGE __key__ 0 -1 WITHSCORES' -r 1k --elements 100"
MIX = "--command 'GET __key__' --weight 9 --command 'SET __key__ __data__' -d 100"
EVERYDAY_LOADS = [
    EverydayLoad("GET", "one", "-t get -P 64"),
    EverydayLoad("GET on a cluster of three", "cluster", "-t get -P 64"),
    EverydayLoad("GET on three shards", "shards", "-t get -P 64"),
    EverydayLoad("9:1 GET and SET on a cluster", "cluster", f"{MIX} -P 64"),
    EverydayLoad("A replay on a cluster", "cluster", "--replay FOLDER/monitor.log --speed max -P 64"),
    EverydayLoad("MULTI and EXEC", "one", "--command 'MULTI ; INCR n:__id__ ; EXPIRE n:__id__ 60 ; EXEC' -P 16"),
    EverydayLoad("ZRANGE of 100 with scores, RESP2", "one", f"{ZRANGE} -P 8", ZRANGE),
    EverydayLoad("The same in RESP3", "one", f"{ZRANGE} -P 8 -3", ZRANGE),
    EverydayLoad("`--verify`", "one", "-t get -d 100 -P 64 --verify", "-t get -d 100 --verify"),
    EverydayLoad("Error replies", "one", "--command 'HGET __key__ f' -P 64", exit_code=1),
    EverydayLoad("Ten subscribers", "one", "--subscribers 10 -P 16 -c 4"),
    EverydayLoad("A mix of 100 commands", "one", f"{many_commands(100)} -P 64"),
    EverydayLoad("Dependent steps: cache-aside", "one", f"-f {EXAMPLES}/cache-aside.toml -P 64"),
    EverydayLoad("A queue on a list", "one", "--queue list --consumers 50 -c 4 -P 4"),
    EverydayLoad("A queue on a stream", "one", "--queue stream --consumers 50 -c 4 -P 4"),
    EverydayLoad("SET from a CSV file", "one", "--data FOLDER/rows.csv --command 'SET k:__field:id__ __field:text__' -P 64"),
    EverydayLoad("GET over TLS", "tls", "-t get -P 64"),
    EverydayLoad("GET on memcached", "memcached", "-t get -P 64"),
]


def thread_seconds(process: int) -> dict[int, float]:
    """The CPU time of each thread of a process, by the thread's id."""
    seconds = {}
    for task in Path(f"/proc/{process}/task").iterdir():
        with contextlib.suppress(OSError):
            seconds[int(task.name)] = int((task / "schedstat").read_text().split()[0]) / 1e9
    return seconds


def everyday(bench: Bench) -> None:
    """The servers' CPU time over the generator's. Both come from one run, so the machine's drift cancels."""

    def server_seconds() -> float:
        return sum(sum(thread_seconds(process).values()) for process in SERVERS)

    rows = [["Load", "Cores of a real server that one core keeps busy"]]
    with tempfile.TemporaryDirectory() as folder:
        write_monitor_log(f"{folder}/monitor.log", 1_000_000, 100_000)
        write_rows(f"{folder}/rows.csv", 100_000)
        for load in EVERYDAY_LOADS:
            with deployment(load.deployment) as target:
                ours = f"{bench.respbench} run {target} --threads 1 -q"
                run(f"{ours} {load.reads} --prefill -n 1")
                length = "" if "--replay" in load.flags else "--duration 700ms"
                cores = []
                for _ in range(bench.rounds):
                    before = server_seconds()
                    usage = run(f"{ours} {load.flags.replace('FOLDER', folder)} {length}", exit_code=load.exit_code)
                    if length and usage.seconds < 0.7:
                        sys.exit(f"ended early: {load.name}")
                    cores.append((server_seconds() - before) / usage.cpu_seconds)
                rows.append([load.name, median(cores, ".1f")])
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
        write_monitor_log(log.name, count, 1_000_000)
        write_rows(rows.name, 100_000)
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
            child = children[name] = subprocess.Popen(pinned([CLIENT_CPU], command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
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


def job_commands(bench: Bench, folder: str, scale: int) -> dict[str, str]:
    """Makes the inputs of each job at `scale` times its usual size, and returns the jobs' commands."""
    ours, spawned = bench.respbench, "--spawn redis-server"
    write_monitor_log(f"{folder}/monitor.log", 200_000 * scale, 20_000 * scale)
    write_rows(f"{folder}/rows.csv", 100_000 * scale)
    with redis(f"--port {{port}} --dir {folder}") as port:
        run(f"{ours} run -p {port} -t get -d 100 -r {50_000 * scale} --prefill -n 1")
        run(f"redis-cli -p {port} save")
    cells = f"--vary pipeline={','.join(map(str, range(1, 10 * scale + 1)))} --trials 2 -n 20k"
    run(f"{ours} sweep --embedded null {many_commands(20)} {cells} --json {folder}/sweep.json")
    log, rows = f"{folder}/monitor.log", f"--data {folder}/rows.csv --command 'SET k:__field:id__ __field:text__'"
    return {
        "`learn` from 200,000 commands": f"{ours} learn {log} -o -",
        "Prefill and replay those at depth 16": f"{ours} run {spawned} --replay {log} --prefill --speed max -P 16",
        "`check` of those on two servers": f"{ours} check {spawned} {spawned} --replay {log} --prefill",
        "Prefill of 100,000 keys": f"{ours} run {spawned} -t get -r {100_000 * scale} --prefill -n 1",
        "Seed a server from a snapshot of 50,000 keys": f"{ours} run {spawned} --snapshot {folder}/dump.rdb -t get -n 1",
        "Read a CSV file of 100,000 rows": f"{ours} run --embedded null {rows} -n 1",
        "`report` of 20 runs of 20 commands, as text": f"{ours} report {folder}/sweep.json",
        "The same as HTML": f"{ours} report {folder}/sweep.json --html -",
        "The same as CSV": f"{ours} report {folder}/sweep.json --csv -",
    }


def jobs(bench: Bench) -> None:
    seconds: dict[str, list[str]] = {}
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for name, command in job_commands(bench, folder, scale).items():
                usages = [run(command, cpus=(SERVER_CPU, CLIENT_CPU)) for _ in range(bench.rounds)]
                seconds.setdefault(name, []).append(median(usage.seconds for usage in usages))
    table(["Job", "Seconds", "At ten times the size"], *([name, *figures] for name, figures in seconds.items()))


def physical_cores() -> list[int]:
    """One CPU of each physical core that this process may use."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    by_core = {Path(siblings.format(cpu)).read_text(): cpu for cpu in sorted(os.sched_getaffinity(0), reverse=True)}
    return sorted(by_core.values())


def run_watching_coordinator(command: str, cpus: Sequence[int]) -> tuple[Usage, float]:
    """Also gives the CPU seconds of the main thread, which is the coordinator."""
    seconds = [0.0]

    def watch(process: int) -> None:
        while "zombie" not in Path(f"/proc/{process}/status").read_text():
            seconds.append(thread_seconds(process).get(process, 0.0))
            time.sleep(0.05)

    return run(command, watch, cpus), max(seconds)


def scaling(bench: Bench) -> None:
    """Doubles the generator's threads up to half the machine's physical cores. The other half run a null server each, as shards."""
    cores = physical_cores()
    if len(cores) < 2:
        sys.exit("the section on scaling needs two physical cores")
    ours, theirs = cores[: len(cores) // 2], cores[len(cores) // 2 :]
    counts = sorted({*(1 << power for power in range(len(ours).bit_length())), len(ours)})
    rows = [["Load at depth 16", "Threads", "Millions a second", "Times one thread", "Busiest thread, %", "Coordinator, % of a core"]]
    with contextlib.ExitStack() as stack, tempfile.NamedTemporaryFile() as log:
        ports = [stack.enter_context(server(f"{bench.respbench} serve null -d 32 -p {{port}}", [core])) for core in theirs]
        target = " ".join(f"--shard 127.0.0.1:{port}" for port in ports)
        connections = max(48, len(ports))
        write_monitor_log(log.name, 1_000_000, 1_000_000, connections * len(ours))
        loads = {"GET": "-t get -r 1M", "100 commands": many_commands(100), "A replay": f"--replay {log.name} --speed max --loop"}
        for name, load in loads.items():
            alone = 0.0
            for threads in counts:
                # The coordinator and a replay's reader need a core too. They share the threads' cores when none is left.
                flags = f"--threads {threads} --cpus {','.join(map(str, ours[:threads]))} -c {connections * threads} -P 16 --duration 2s"
                command = f"{bench.respbench} run {target} {load} {flags} --json -"
                measured = [run_watching_coordinator(command, ours) for _ in range(bench.rounds)]
                results = [first_run(usage) for usage, _ in measured]
                millions = [result["ops_per_second"] / 1e6 for result in results]
                alone = alone or statistics.median(millions)
                rows.append([
                    name,
                    str(threads),
                    median(millions),
                    f"{statistics.median(millions) / alone:.2f}",
                    median((max(result["bottleneck"]["client_cpu_percent"]) for result in results), ".0f"),
                    median((100 * seconds / usage.seconds for usage, seconds in measured), ".1f"),
                ])
    table(*rows)


SECTIONS = {
    section.__name__: section
    for section in (cost, deployments, everyday, dialects, workloads, real_redis, rates, neighbours, jobs, scaling, memory, soak)
}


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
    if not PEERS or not shutil.which("redis-server"):
        parser.error("put redis-server, and redis-benchmark or valkey-benchmark, on PATH")
    if "everyday" in (args.sections or SECTIONS) and not shutil.which("memcached"):
        parser.error("the section everyday needs memcached on PATH")
    if not args.respbench.exists():
        parser.error(f"{args.respbench} does not exist; run cargo build --release")
    print(", ".join(run(f"{tool} --version").output.split(" (")[0].split(" sha")[0].strip() for tool in (*PEERS, "redis-server")))
    print()
    bench = Bench(shlex.quote(str(args.respbench.resolve())), args.rounds, args.soak_seconds)
    for name in args.sections or SECTIONS:
        SECTIONS[name](bench)


if __name__ == "__main__":
    main()
