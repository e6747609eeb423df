#!/usr/bin/env python3
"""A small shop on Django's cache, Celery and a Lua rate limiter, to hold snapshots, checks and replays against.

It needs `pip install django django-redis celery limits`, and talks only to the port that it is given, on 127.0.0.1.

    shop.py fill PORT             stores data, and browses quickly until the cache has a history of use
    shop.py serve PORT SECONDS    serves requests with a Celery worker, and prints the hit rate of its cache
    shop.py copy PORT TO          copies database 0 to another server, key by key
    shop.py diff PORT TO          compares database 0 of another server, or of a cluster, with this one's
"""

import itertools
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import django  # type: ignore[import-not-found]
import limits  # type: ignore[import-not-found]
import redis  # type: ignore[import-not-found]
from celery import Celery  # type: ignore[import-not-found]
from django.conf import settings  # type: ignore[import-not-found]
from django.core.cache import cache  # type: ignore[import-not-found]

PRODUCTS = 1_000_000
STORED_PRODUCTS = 100_000
USERS = 20_000
SKEW = 1.05
HISTORY_SECONDS = 40

# The worker imports this file, and gets the port from its environment.
PORT = int(os.environ.get("SHOP_PORT") or sys.argv[2])
URL = f"redis://127.0.0.1:{PORT}"
settings.configure(CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": f"{URL}/0"}})
django.setup()
app = Celery("shop", broker=f"{URL}/1", backend=f"{URL}/1")
store = redis.Redis(port=PORT)


def rank_user(user: int) -> int:
    store.zincrby("leaderboard", 1.5, f"user{user}")
    store.xadd("orders", {"user": user}, maxlen=1000)
    return user


place_order = app.task(name="place_order")(rank_user)


def page(product: int) -> str:
    draw = random.Random(product)
    return draw.randbytes(draw.randint(100, 350)).hex()


def popular_products(weights: list[float], count: int) -> list[int]:
    return random.choices(range(PRODUCTS), cum_weights=weights, k=count)


def popularity() -> list[float]:
    return list(itertools.accumulate(rank**-SKEW for rank in range(1, PRODUCTS + 1)))


def fill() -> None:
    for first in range(0, STORED_PRODUCTS, 1000):
        products = range(STORED_PRODUCTS - first - 1000, STORED_PRODUCTS - first)
        cache.set_many({f"product:{product}": page(product) for product in products}, random.randint(3600, 7200))
    batch = store.pipeline(transaction=False)
    for user in range(USERS):
        batch.hset(f"session:{user}", mapping={"name": f"user{user}", "visits": 0}).expire(f"session:{user}", 86400)
    batch.zadd("leaderboard", {f"user{user}": user / 7 for user in range(50_000)})
    batch.sadd("tags", *range(300), "sale").rpush("recent", *range(5000)).pfadd("visitors", *range(2000))
    batch.xadd("orders", {"user": 0}).xgroup_create("orders", "billing", "0").xreadgroup("billing", "a", {"orders": ">"})
    batch.execute()

    weights, end = popularity(), time.time() + HISTORY_SECONDS
    while time.time() < end:
        keys = {f"product:{product}": product for product in popular_products(weights, 200)}
        found = cache.get_many(keys)
        cache.set_many({key: page(product) for key, product in keys.items() if key not in found}, 3600)


def serve(seconds: float) -> None:
    command = [sys.executable, "-m", "celery", "-A", "shop", "worker", "--pool", "solo", "--without-mingle"]
    environment = {**os.environ, "SHOP_PORT": str(PORT), "PYTHONDONTWRITEBYTECODE": "1"}
    quiet = subprocess.DEVNULL
    worker = subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, stdout=quiet, stderr=quiet)
    limiter = limits.strategies.MovingWindowRateLimiter(limits.storage.storage_from_string(f"{URL}/0"))
    limit = limits.parse("20/second")
    weights, end = popularity(), time.time() + seconds
    hits = reads = 0
    try:
        while time.time() < end:
            user = int(USERS * random.random() ** 3)
            if not limiter.hit(limit, "user", str(user)):
                continue
            store.hincrby(f"session:{user}", "visits")
            for product in popular_products(weights, 10):
                reads += 1
                if cache.get(f"product:{product}") is None:
                    cache.set(f"product:{product}", page(product), 3600)
                else:
                    hits += 1
            if random.random() < 0.02:
                store.zrevrange("leaderboard", 0, 9, withscores=True)
                store.smembers("tags")
                store.srandmember("tags", 3)
                cache.get_many([f"banner:{place}" for place in ("top", "side")])
                place_order.delay(user)
    finally:
        worker.terminate()
        worker.wait()
    print(f"{100 * hits / reads:.1f}% of {reads} reads of products hit")


def value_of(server: Any, key: bytes, kind: bytes) -> Any:
    match kind:
        case b"string":
            return server.get(key)
        case b"hash":
            return server.hgetall(key)
        case b"set":
            return server.smembers(key)
        case b"list":
            return server.lrange(key, 0, -1)
        case b"zset":
            return server.zrange(key, 0, -1, withscores=True)
        case _:
            return server.xrange(key)


def read_page(server: Any, keys: list[bytes], kinds: list[bytes]) -> list[tuple[Any, int]]:
    batch = server.pipeline(transaction=False)
    for key, kind in zip(keys, kinds, strict=True):
        value_of(batch, key, kind)
        batch.pttl(key)
    replies = batch.execute()
    return list(zip(replies[::2], replies[1::2], strict=True))


def pages() -> Any:
    scan = store.scan_iter(count=1000)
    while keys := list(itertools.islice(scan, 1000)):
        batch = store.pipeline(transaction=False)
        for key in keys:
            batch.type(key)
        kinds = batch.execute()
        yield keys, kinds, read_page(store, keys, kinds)


def copy(port: int) -> None:
    batch = redis.Redis(port=port).pipeline(transaction=False)
    for keys, kinds, contents in pages():
        for key, kind, (value, left) in zip(keys, kinds, contents, strict=True):
            match kind:
                case b"string":
                    batch.set(key, value)
                case b"hash":
                    batch.hset(key, mapping=value)
                case b"set":
                    batch.sadd(key, *value)
                case b"list":
                    batch.rpush(key, *value)
                case b"zset":
                    batch.zadd(key, dict(value))
                case b"stream":
                    for entry, fields in value:
                        batch.xadd(key, fields, id=entry)
            if left > 0:
                batch.pexpire(key, left)
        batch.execute()


def diff(port: int) -> None:
    other = redis.Redis(port=port)
    if other.info("cluster").get("cluster_enabled"):
        other = redis.RedisCluster(host="127.0.0.1", port=port)
    same = different = 0
    gains = []
    for keys, kinds, contents in pages():
        for (value, left), (its_value, its_left) in zip(contents, read_page(other, keys, kinds), strict=True):
            is_same = value == its_value and (left < 0) == (its_left < 0)
            same += is_same
            different += not is_same
            if left > 0:
                gains.append((its_left - left) / 1000)
    there = sum(1 for _ in other.scan_iter(count=1000))
    print(f"{same} keys are the same and {different} differ; the other has {there}")
    print(f"its times to live are longer by {min(gains):.1f} to {max(gains):.1f} s")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fill", _]:
            fill()
        case ["serve", _, seconds]:
            serve(float(seconds))
        case ["copy", _, to]:
            copy(int(to))
        case ["diff", _, to]:
            diff(int(to))
        case _:
            sys.exit(__doc__)
