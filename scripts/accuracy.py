#!/usr/bin/env python3
"""Measure how far each tool's percentiles are from the truth, and print Markdown.

A server answers GET after delays of a known distribution. The kernel stamps each packet, and the truth is
the time from a request's packet to its reply's. redis-benchmark and memtier_benchmark take part if they are
on PATH. It needs Linux, and runs in a network namespace of its own.
"""

import argparse
import contextlib
import heapq
import json
import math
import mmap
import multiprocessing
import os
import random
import re
import select
import shlex
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

SERVER_CPU, CLIENT_CPU = sorted(os.sched_getaffinity(0))[:2]
PORT = 7000
PERCENTILES = (50, 99, 99.9)
# Microseconds and their shares. Each percentile lies well within one step.
DELAYS = {500: 0.97, 2000: 0.025, 5000: 0.005}
MEAN_DELAY = sum(delay * share for delay, share in DELAYS.items()) / 1e6
GET = b"*2\r\n$3\r\nGET\r\n"

# From linux/if_packet.h and linux/if_ether.h.
SOL_PACKET, PACKET_RX_RING, PACKET_VERSION, TPACKET_V2, ETH_P_IP = 263, 5, 10, 1, 0x0800
FRAME_BYTES, BLOCK_BYTES, BLOCKS = 256, 1 << 16, 2048


def serve(listener: socket.socket) -> None:
    """Never sleeps, so that its delays are exact."""
    os.sched_setaffinity(0, {SERVER_CPU})
    delays = random.Random(1).choices(list(DELAYS), list(DELAYS.values()), k=100_000)
    poller, served = select.epoll(), 0
    poller.register(listener, select.EPOLLIN)
    clients: dict[int, socket.socket] = {}
    replies: list[tuple[int, int]] = []
    while True:
        for fd, _ in poller.poll(0):
            if fd == listener.fileno():
                client = listener.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                clients[client.fileno()] = client
                poller.register(client, select.EPOLLIN)
            elif (request := receive(clients[fd])).startswith(GET):
                served += 1
                heapq.heappush(replies, (time.monotonic_ns() + 1000 * delays[served % len(delays)], fd))
            elif request:
                commands = re.findall(rb"\*\d+\r\n\$\d+\r\n(\w+)", request)
                clients[fd].send(b"".join(b"+PONG\r\n" if name == b"PING" else b"-ERR unknown command\r\n" for name in commands))
            else:
                clients.pop(fd).close()
                replies = sorted(reply for reply in replies if reply[1] != fd)
        while replies and replies[0][0] <= time.monotonic_ns():
            with contextlib.suppress(ConnectionError):
                clients[heapq.heappop(replies)[1]].send(b"$3\r\nxxx\r\n")


def receive(client: socket.socket) -> bytes:
    try:
        return client.recv(4096)
    except ConnectionError:
        return b""


@contextlib.contextmanager
def capture(latencies: list[float]) -> Iterator[None]:
    """The kernel fills a ring that is read only afterwards, so nothing competes with the tool."""
    frames = BLOCKS * BLOCK_BYTES // FRAME_BYTES
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETH_P_IP)) as tap:
        tap.setsockopt(SOL_PACKET, PACKET_VERSION, TPACKET_V2)
        tap.setsockopt(SOL_PACKET, PACKET_RX_RING, struct.pack("4I", BLOCK_BYTES, BLOCKS, FRAME_BYTES, frames))
        with mmap.mmap(tap.fileno(), BLOCKS * BLOCK_BYTES) as ring:
            yield
            asked: dict[int, int] = {}
            for frame in range(0, len(ring), FRAME_BYTES):
                status, length, _, _, network, seconds, nanos = struct.unpack_from("3I2H2I", ring, frame)
                if not status:
                    return
                packet, now = ring[frame + network : frame + FRAME_BYTES], seconds * 10**9 + nanos
                source, destination = struct.unpack_from("!2H", packet, 20)
                payload = packet[20 + (packet[32] >> 4) * 4 : length]
                if destination == PORT and payload.startswith(GET):
                    asked[source] = now
                elif source == PORT and payload and destination in asked:
                    latencies.append((now - asked.pop(destination)) / 1e3)
    sys.exit("the capture is full; lower --seconds")


def run(command: str) -> str:
    words = ["timeout", "120", "taskset", "-c", str(CLIENT_CPU), *shlex.split(command)]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


# A tool takes connections and requests, and gives its percentiles in microseconds.
Tool = Callable[[int, int], list[float]]


def respbench(binary: Path, flags: str = "", is_paced: bool = False) -> Tool:
    def measure(connections: int, requests: int) -> list[float]:
        load = f"--rate {connections / MEAN_DELAY:.0f} -c {10 * connections}" if is_paced else f"-c {connections}"
        output = run(f"{shlex.quote(str(binary))} run -p {PORT} -t get --threads 1 --no-watch -n {requests} {load} {flags} --json -")
        summary = json.loads(output)["runs"][0]["latency_us"]
        return [summary[f"p{percentile}"] for percentile in PERCENTILES]

    return measure


def redis_benchmark(connections: int, requests: int) -> list[float]:
    output = run(f"redis-benchmark -p {PORT} -t get -c {connections} -n {requests} --precision 3")
    lines = re.findall(r"([\d.]+)% <= ([\d.]+) milliseconds", output.split("Cumulative distribution")[0])
    # It gives p99.9 only as the nearest line of its distribution, at 99.902%.
    summary = output.split()[-6:]
    tail = next(float(millis) for share, millis in lines if float(share) >= 99.9)
    return [1000 * millis for millis in (float(summary[2]), float(summary[4]), tail)]


def memtier(connections: int, requests: int) -> list[float]:
    with tempfile.NamedTemporaryFile("r") as result:
        load = f"-t 1 -c {connections} -n {requests // connections} --ratio 0:1"
        run(f"memtier_benchmark -s 127.0.0.1 -p {PORT} {load} --json-out-file {result.name}")
        summary = json.load(result)["ALL STATS"]["Gets"]["Percentile Latencies"]
    return [1000 * summary[f"p{percentile:.2f}"] for percentile in PERCENTILES]


def errors(tool: Tool, connections: int, seconds: float) -> list[tuple[float, float]]:
    """For each percentile, the truth and what the tool adds to it."""
    requests, truth = connections * round(seconds / MEAN_DELAY), list[float]()
    with capture(truth):
        told = tool(connections, requests)
    if len(truth) < 0.99 * requests:
        sys.exit(f"only {len(truth)} of {requests} requests were captured")
    truth.sort()
    ranks = (truth[math.ceil(percentile / 100 * len(truth)) - 1] for percentile in PERCENTILES)
    return [(true, own - true) for true, own in zip(ranks, told)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--respbench", default="target/release/respbench", type=Path)
    parser.add_argument("--rounds", default=7, type=int)
    parser.add_argument("--seconds", default=1.5, type=float)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.respbench.exists():
        parser.error(f"{args.respbench} does not exist; run cargo build --release")
    if not args.inside:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--inside"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    binary = args.respbench.resolve()
    tools = {
        "respbench": respbench(binary),
        "with `--io poll`": respbench(binary, "--io poll"),
        "with `--spin`": respbench(binary, "--spin"),
        "with `--rate`": respbench(binary, is_paced=True),
        "with `--rate` and `--spin`": respbench(binary, "--spin", is_paced=True),
    }
    peers: dict[str, Tool] = {"redis-benchmark": redis_benchmark, "memtier_benchmark": memtier}
    tools |= {name: peer for name, peer in peers.items() if shutil.which(name)}
    with socket.create_server(("127.0.0.1", PORT)) as listener:
        multiprocessing.get_context("fork").Process(target=serve, args=(listener,), daemon=True).start()
    print("| Requests a second | Tool | " + " | ".join(f"p{percentile}" for percentile in PERCENTILES) + " |")
    print("|--:|---|--:|--:|--:|")
    for connections in (1, 12):
        rounds = [{name: errors(tool, connections, args.seconds) for name, tool in tools.items()} for _ in range(args.rounds)]
        places = range(len(PERCENTILES))
        truths = (statistics.median(own[place][0] for turn in rounds for own in turn.values()) for place in places)
        print(f"| {round(connections / MEAN_DELAY, -2):,.0f} | The truth | " + " | ".join(f"{true:,.0f} µs" for true in truths) + " |")
        for name in tools:
            added = (sorted(turn[name][place][1] for turn in rounds) for place in places)
            cells = (f"{statistics.median(own):+.0f} ({own[0]:+.0f} to {own[-1]:+.0f})" for own in added)
            print(f"| | {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
