"""The section that compares the ways to a value: instructions by callgrind, and rates."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import NOISY, at_most, command, first_keys, keys_file, options, race, ratio, table, warmed
from workloads import PATTERNS

PLAIN_HIT_LIMIT = 250
MISS_LIMIT = 2500
KEYS = 20_000


class Way(NamedTuple):
    label: str
    subject: str  # A program, and its argument if it takes one.
    most_instructions: float = None  # Both targets are multiples of a plain hit's figure.
    least_rate: float = None


WAYS = [
    Way("A hit with a policy of the caller's own", "policy"),
    Way("A hit while the thread holds four values", "ways holding", 1.15),
    Way("A peek", "ways peek", 1.15),
    Way("A hit from an event loop", "ways loop", 1.3),
    Way("A hit in a batch of 100", "many"),
    Way("A hit with 5 tags, none changing", "ways tagged", least_rate=2 / 3),
    Way("A near hit", "ways near", least_rate=2 / 3),
    Way("A hit with an object", "ways object", least_rate=2 / 3),
    Way("A near hit with an object", "ways near-object", least_rate=2 / 3),
]
PROGRAMS = " ".join(["xfetch", *(way.subject.split()[0] for way in WAYS)])


def instructions(name, capacity, warm, counted, expected_misses):
    """Instructions for each key of the file `counted`, after four passes over the file `warm`."""
    lines = [f"load {warm}", *["pass"] * 4, f"load {counted}", "count"]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        callgrind = ["valgrind", "-q", "--tool=callgrind", "--toggle-collect=bench_counted_pass"]
        words = [*callgrind, f"--callgrind-out-file={out}", *map(str, command(name, capacity))]
        answers = subprocess.check_output(words, input="\n".join(lines) + "\n", text=True)
        total = int(re.search(r"^totals: (\d+)", out.read_text(), re.M)[1])
    keys, _, misses = map(int, answers.split()[-3:])
    if misses != expected_misses or total == 0:
        raise SystemExit(f"{name} took {total} instructions and missed {misses} of {keys} keys.")
    return round(total / keys)


def hit_instructions(name):
    return instructions(name, 2 * KEYS, first_keys(KEYS), first_keys(KEYS), 0)


def miss_instructions():
    unseen = keys_file("unseen", lambda: range(KEYS, 2 * KEYS))
    return instructions("xfetch", KEYS // 2, first_keys(KEYS), unseen, KEYS)


def paths():
    keys, order = PATTERNS["zipf"]
    names = ["xfetch", *(way.subject for way in WAYS)]
    with warmed(names, 2 * keys, first_keys(keys), keys_file("zipf", order), threads=(1,)) as workers:
        rates = race(workers, [1], rounds=options.rounds * NOISY)
    plain = hit_instructions("xfetch")
    rows = [["A plain hit", at_most(plain, PLAIN_HIT_LIMIT, 0), ""]]
    for way in WAYS:
        count = hit_instructions(way.subject)
        limit = way.most_instructions and int(plain * way.most_instructions)
        speed = ratio(rates[way.subject, 1], rates["xfetch", 1], way.least_rate)
        rows.append([way.label, at_most(count, limit, 0) if limit else f"{count:,}", speed])
    rows.append(["A miss that evicts", at_most(miss_instructions(), MISS_LIMIT, 0), ""])
    table("Ways to a value", ["Call", "Instructions", "Rate over a plain hit's"], rows)
