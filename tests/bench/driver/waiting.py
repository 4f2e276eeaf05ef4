"""The sections on what waiting costs, and on what a get asks of the server. waiting.c does the measuring."""

import statistics

from distance import KINDS, columns
from harness import at_most, judged, options, table

# By name: the way of asking, the keys, and the other calls that wait beside them.
WAITERS = {
    "One get": ("threads", 1, 0),
    "A batch of 100": ("batch", 100, 0),
    "A batch of 10,000": ("batch", 10_000, 0),
    "100 calls on an event loop": ("loop", 100, 0),
    "10,000 calls on an event loop": ("loop", 10_000, 0),
    "1,000 threads": ("threads", 1000, 0),
    "One get beside 10,000 other calls": ("threads", 1, 10_000),
}
WORKS = {
    "Hit": "hit",
    "Miss": "miss",
    "Wait of a second": "wait",
    "Hit in a batch of 100": "batch-hit",
    "Miss in a batch of 100": "batch-miss",
    "Wait of a second in a batch of 100": "batch-wait",
    "Hit with two tags": "tagged-hit",
    "Miss with two tags": "tagged-miss",
    "Hit on a near copy": "near-copy",
}
FLEETS = 1, 10, 100


def only_column(*arguments):
    (column,) = columns("waiting", *arguments)
    return column


def commands_row(name):
    way, keys, _ = WAITERS[name]
    redis, memcached = (only_column(kind, "commands", way, keys)[0] for kind in KINDS)
    return [name, at_most(redis, min(5 * keys, 1000)), f"{memcached:,.0f}"]


def delay_row(name):
    way, keys, others = WAITERS[name]
    rounds = options.rounds if keys < 1000 else max(2, options.rounds // 3)
    delays = [statistics.median(only_column(kind, "delay", way, keys, others, rounds)) for kind in (*KINDS, "shm")]
    cells = [f"{ms:,.1f}" for ms in delays]
    return [name, at_most(delays[0], 1) if keys == 1 else cells[0], *cells[1:]]


def waiting():
    alone = [name for name, (_, _, others) in WAITERS.items() if not others]
    table("Commands that a waiting process sends in a second", ["It waits with", *KINDS], map(commands_row, alone))
    table("A waiter's delay after the recompute, in ms", ["It waits with", *KINDS, "shm"], map(delay_row, WAITERS))


def load_cells(kind, name):
    costs = [[column[0] for column in columns("waiting", kind, "load", WORKS[name], size)] for size in FLEETS]
    # Below one command or byte, what is left is the upkeep of idle connections.
    growth = max(max(most, 1) / max(least, 1) for least, most in zip(costs[0], costs[-1]))
    cells = " / ".join(f"{commands:.3g} ({size:,.0f} B)" for commands, size in costs)
    return cells, judged(f"{growth:.2f}", "≤ 1.1", growth <= 1.1)


def load():
    header = ["Work", *(title for kind in KINDS for title in (kind, "Growth"))]
    rows = [[name, *(cell for kind in KINDS for cell in load_cells(kind, name))] for name in WORKS]
    table("Commands and bytes that the server gets for one key", header, rows)
