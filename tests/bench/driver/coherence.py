"""The section on near copies and tags in front of a server. coherence.c does the measuring."""

import statistics

from distance import KINDS, columns
from harness import at_most, judged, options, ratio, table

NEAR_MS = 100


def measure(kind, work, number):
    return columns("coherence", kind, work, number)


def reads(kind):
    (served,), (gets,) = measure(kind, "reads", NEAR_MS)
    return [kind, f"{gets:,.0f}", at_most(served, 1.5, 2)]


def notices():
    (delays,) = measure("redis", "notices", 20 * options.rounds)
    return ["redis", at_most(statistics.median(delays), 2, 2), f"{max(delays):.2f}"]


def trips(kind):
    (first,), (later,) = measure(kind, "trips", 20)
    return [kind, f"{first:.0f}", at_most(later, 1, 2)]


def invalidations(kind):
    few, many = measure(kind, "invalidate", min(options.entries, 1_000_000))
    return [kind, f"{statistics.median(few):.3g}", f"{statistics.median(many):.3g}", ratio(many, few)]


def coherence():
    header = ["Server", "Gets", "Reads that reach the server"]
    table(f"A hot key with near copies, for each process and near_ms of {NEAR_MS}", header, map(reads, KINDS))
    table("From a write to another process's copy", ["Server", "Median, ms", "Longest, ms"], [notices()])
    table("Round trips of a hit with 5 tags", ["Server", "A key's first", "Later ones"], map(trips, KINDS))
    header = ["Backend", "On 10 values, µs", f"On {min(options.entries, 1_000_000):,}, µs", "Ratio"]
    table("Invalidating a tag", header, map(invalidations, ("memory", *KINDS)))


def writers(kind):
    many, twelve, one = measure(kind, "writers", max(2, options.rounds // 2))
    rate = statistics.median(many)
    slowdown = statistics.median(12 * alone / together for alone, together in zip(one, twelve))
    return [kind, judged(f"{rate:,.0f}", "≥ 3,000", rate >= 3000), at_most(slowdown, 1.25, 2)]


def tag_writes():
    header = ["Server", "Writes a second from 32 processes at 2 ms", "Time for 12 processes over one's, at 5 ms"]
    table("Writes of tags", header, map(writers, KINDS))
