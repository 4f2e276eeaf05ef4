"""The section on shared memory: its hits beside LMDB and Redis, its waiters, and its miss ratios."""

import contextlib
import statistics
import struct
import tempfile

import workloads
from costs import lru_misses, read_trace
from harness import Child, at_most, first_keys, judged, keys_file, options, program, rate, ratio, table
from servers import server, stampede, takeover_s

PACKAGES = "libhiredis-dev libssl-dev redis-server liblmdb-dev"
PROGRAMS = "shm shm_member lmdb raw_redis"
RECORDS_OFFSET = 144  # In a region's header.
REDIS_KEYS = 100


def directory():
    return tempfile.TemporaryDirectory(dir="/dev/shm")


def together(workers):
    """Millions of operations a second, when all the processes run at once."""
    for worker in workers:
        worker.tell(f"run 1 {options.ms}")
    answers = [[float(word) for word in worker.hear()] for worker in workers]
    if any(misses > operations / 100 for operations, _, misses in answers):
        print("Warning: a round of hits had misses.\n")
    return sum(operations / ns * 1000 for operations, ns, _ in answers)


def hits_row(work, redis):
    keys, order = workloads.PATTERNS[work]
    with directory() as place, contextlib.ExitStack() as stack:

        def start(name, address):
            worker = stack.enter_context(Child(program(name), keys, address))
            for line in (f"load {first_keys(keys)}", "pass", f"load {keys_file(work, order)}"):
                worker.ask(line)
            return worker

        ours = [start("shm", f"{64 << 20}:{place}/region") for _ in range(2)]
        lmdb = [start("lmdb", place) for _ in range(2)]
        cells = [ours[:1], ours, lmdb[:1], lmdb, [redis]]
        rounds = [[together(cell) for cell in cells] for _ in range(options.rounds)]
    one, two, lmdb_one, lmdb_two, raw = zip(*rounds)
    peers = ratio(one, raw, 30), ratio(one, lmdb_one, None if work == "hot" else 1), ratio(two, lmdb_two)
    return [work, rate(one), *peers, ratio(two, one, 1.7)]


def hits():
    with server("redis") as address, Child(program("raw_redis"), 0, address) as redis:
        redis.ask(f"load {first_keys(REDIS_KEYS)}")
        redis.ask("pass")
        rows = [hits_row(work, redis) for work in ("hot", "zipf")]
    header = ["Work", "Million/s", "Over Redis", "Over LMDB", "Over LMDB, two each", "Two processes over one"]
    table("Hits in shared memory", header, rows)


def waiters():
    with directory() as place, contextlib.ExitStack() as stack:
        address = f"{64 << 20}:{place}/region"
        members = [stack.enter_context(Child(program("shm_member"), address)) for _ in range(4)]
        stampede(members, "warm-up", 20, "value")
        rounds = [stampede(members, n, 200 + n * 37 % 100, "value") for n in range(options.rounds)]
        takeover = takeover_s(*members[:2])
    recomputes = max(len(ended) for ended, _ in rounds)
    delay = statistics.median(ns - min(ended) for ended, served in rounds for ns in served) / 1e6
    row = [at_most(recomputes, 1, 0), at_most(delay, 1, 2), at_most(takeover, 3)]
    table("Waiters on shared memory", ["Recomputes", "Waiter's delay, ms", "Takeover, s"], [row])


def replay(keys, size):
    """The misses, and the most entries that the region was seen to hold once it was full."""
    path, step, misses, held = options.build / "trace.keys", len(keys) // 20 + 1, 0, []
    with directory() as place, Child(program("shm"), 0, f"{size}:{place}/region") as worker:
        for at in range(0, len(keys), step):
            path.write_bytes(workloads.encode(keys[at : at + step]))
            worker.ask(f"load {path}")
            misses += worker.ask("pass")[2]
            with open(f"{place}/region", "rb") as region:
                held += struct.unpack_from("Q", region.read(512), RECORDS_OFFSET)
    return misses, max(held)


def traces():
    named = {path.name: read_trace(path) for path in options.trace}
    named.update(scans=list(workloads.scans()), shifts=list(workloads.shifts()))
    rows, figures = [], []
    for name, keys in named.items():
        for kib in (256, 1024):
            misses, entries = replay(keys, kib << 10)
            figures.append((lru_misses(keys, entries) / len(keys), misses / len(keys)))
            rows.append([name, f"{kib:,}", f"{entries:,}", *(f"{x:.4f}" for x in figures[-1])])
    lru, ours = map(statistics.mean, zip(*figures))
    rows.append(["Average", "", "", f"{lru:.4f}", judged(f"{ours:.4f}", "≤ LRU", ours <= lru)])
    table("Miss ratio in shared memory", ["Trace", "KiB", "Entries", "LRU", "xfetch"], rows)


def shm():
    hits()
    waiters()
    traces()
