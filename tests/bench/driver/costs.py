"""The sections that count: misses, bytes, instructions and cache lines."""

import collections
import lzma
import re
import subprocess
import tempfile
from pathlib import Path

import workloads
from harness import at_most, first_keys, judged, options, program, subject, table


def probe(*words, keys=None):
    answer = subprocess.check_output([program("probe"), *map(str, words)], input=keys)
    return [float(x) for x in answer.split()]


def read_trace(path):
    numbers = {}
    with (lzma.open if path.suffix == ".xz" else open)(path, "rb") as file:
        return [numbers.setdefault(key, len(numbers)) for key in file.read().splitlines()]


def lru_misses(keys, capacity):
    cache, misses = collections.OrderedDict(), 0
    for key in keys:
        if key in cache:
            cache.move_to_end(key)
            continue
        misses += 1
        cache[key] = None
        if len(cache) > capacity:
            cache.popitem(last=False)
    return misses


def all_traces():
    named = {path.name: read_trace(path) for path in options.trace}
    return named | {"scans": list(workloads.scans()), "shifts": list(workloads.shifts())}


def traces():
    path, rows, figures = options.build / "trace.keys", [], []
    for name, keys in all_traces().items():
        path.write_bytes(workloads.encode(keys))
        for capacity in (1000, 4000):
            misses = [lru_misses(keys, capacity)]
            for cache in ("caffeine-inline", "xfetch"):
                with subject(cache, capacity) as worker:
                    worker.ask(f"load {path}")
                    misses.append(worker.ask("pass")[2])
            *peers, ours = shares = [count / len(keys) for count in misses]
            figures.append(shares)
            verdict = at_most(ours, round(min(peers) + 0.002, 4), 4)
            rows.append([name, capacity, *(f"{peer:.4f}" for peer in peers), verdict])
    *peers, ours = (sum(column) / len(figures) for column in zip(*figures))
    verdict = judged(f"{ours:.4f}", "below both", ours < min(peers))
    rows.append(["Average", "", *(f"{peer:.4f}" for peer in peers), verdict])
    table("Miss ratio", ["Trace", "Entries", "LRU", "Caffeine", "xfetch"], rows)


def time_in_callbacks():
    traces, capacities = all_traces(), (1000, 4000)
    shares = {capacity: [] for capacity in capacities}
    for keys in traces.values():
        encoded = workloads.encode(keys)
        for capacity in capacities:
            blind, aware = (probe("costs", capacity, seen, keys=encoded)[0] for seen in (1, 100))
            shares[capacity].append(aware / blind)
    rows = [
        [capacity, *(f"{share:.2f}" for share in row), at_most(sum(row) / len(row), 0.8, 2)]
        for capacity, row in shares.items()
    ]
    table("Time in callbacks over eviction that is blind to cost", ["Entries", *traces, "Average"], rows)


def entry_row(capacity, keys):
    heap, resident = probe("entries", capacity, keys)
    return [capacity, keys, at_most(heap, 96), f"{resident:.1f}"]


def memory():
    rows = [entry_row(n, n * turns) for n in (100_000, 140_000, 200_000) for turns in (1, 4)]
    table("Bytes per entry beyond key and value", ["Entries", "Keys seen", "Heap", "Resident"], rows)
    sizes = (16, 128), (256 << 10, 1 << 20), (16, 1 << 20)
    rows = [[f"{a} to {b}", at_most(*probe("resident", 64 << 20, a, b), 1.25, 2)] for a, b in sizes]
    table("Peak resident memory over memory_bytes", ["Value sizes", "Ratio"], rows)


def growth():
    sizes = [options.entries // 10, options.entries // 3, options.entries]
    calls = sizes[0] // 10
    with tempfile.TemporaryDirectory() as scratch:
        valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]
        words = [f"--callgrind-out-file={scratch}/out", program("instructions"), calls, *sizes]
        subprocess.run([*valgrind, *map(str, words)], check=True)
        dumps = [Path(f"{scratch}/out.{n}").read_text() for n in range(1, 7)]
    counts = [int(re.search(r"^totals: (\d+)", dump, re.M)[1]) // calls for dump in dumps]
    rows = [[*entry_row(n, n)[1:], *counts[2 * i : 2 * i + 2]] for i, n in enumerate(sizes)]
    header = ["Entries", "Heap bytes", "Resident bytes", "Instructions a miss", "Instructions a hit"]
    table("Growth", header, rows)
    wall_ns, own_ns = probe("growth", options.entries)
    row = [f"{wall_ns / 1e6:.2f}", at_most(own_ns / 1e6, 10, 2)]
    table("Slowest call while growing, ms", ["Wall clock", "Without preemption"], [row])


def unused():
    ns, size, started = sorted(probe("open") for _ in range(options.rounds))[options.rounds // 2]
    row = [at_most(ns / 1000, 100), at_most(size / 1024, 256), at_most(started, 0, 0)]
    table("An unused cache", ["Open and close, µs", "Address space, KiB", "Threads"], [row])


def cache_lines(name, threads):
    """From a trace of every load and store: lines that hits write, and those another thread uses."""
    written, users, watching = set(), collections.defaultdict(set), set()
    with tempfile.NamedTemporaryFile("r") as log:
        lackey = ["valgrind", "--tool=lackey", "--trace-mem=yes", "--trace-sched=yes"]
        answers = subprocess.check_output(
            [*lackey, f"--log-file={log.name}", program(name), "1024"],
            input=f"load {first_keys(8)}\npass\nwatch {threads}\n".encode(),
        )
        marker, thread = int(answers.split()[-1]), None
        for line in log:
            if line[0] == "-" and "acquired lock" in line:
                thread = re.search(r"SCHED\[(\d+)", line)[1]
            elif line[0] == " ":
                address, size = line[3:].split(",")
                address = int(address, 16)
                if address == marker:
                    watching ^= {thread} if line[1] != "L" else set()
                elif thread in watching:
                    for touched in (address // 64, (address + int(size) - 1) // 64):
                        users[touched].add(thread)
                        if line[1] != "L":
                            written.add(touched)
    if len(set().union(*users.values())) != threads:
        raise SystemExit("The trace does not show every thread's hits.")
    return len(written), sum(len(users[line]) > 1 for line in written)


def sharing():
    rows = []
    for name, threads in ("xfetch", 2), ("xfetch", 16), ("xfetch", 64), ("mutex", 2):
        written, shared = cache_lines(name, threads)
        rows.append([name, threads, written, at_most(shared, 0, 0) if name == "xfetch" else shared])
    table("Cache lines of hits", ["Cache", "Threads", "Written", "Also used by another thread"], rows)
