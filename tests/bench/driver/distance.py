"""The section that puts a delay between xfetch and its servers. distance.c does the measuring."""

import statistics
import subprocess

from harness import NOISY, at_most, options, program, rate, ratio, table

KINDS = "redis", "memcached"
THREADS = 200


def columns(name, *arguments):
    """Runs a program that prints lines of numbers."""
    words = [program(name), *map(str, arguments)]
    lines = subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return zip(*(map(float, line.split()) for line in lines))


def rates(kind, work, delay_ms):
    """Each round's rate for xfetch, and for the bare socket. A far server gets fewer, longer rounds."""
    round_ms = max(options.ms, 8 * delay_ms)
    rounds = max(2, options.rounds * options.ms // round_ms)
    if (work, delay_ms) in (("lone", 0), ("loop", 5)):
        rounds *= NOISY
    return columns("distance", kind, work, delay_ms, rounds, round_ms)


def thousands(rounds):
    return rate([each / 1000 for each in rounds])


def one_server(kind, delay_ms):
    lone, bare = rates(kind, "lone", delay_ms)
    threads, round_trips = rates(kind, "threads", delay_ms)
    loop, pipelined = rates(kind, "loop", delay_ms)
    ideal = [THREADS * each for each in round_trips]
    return [
        kind,
        delay_ms,
        ratio(lone, bare, 0.9 if delay_ms == 0 else None),
        thousands(threads),
        ratio(threads, ideal, 0.8 if delay_ms == 5 else None),
        thousands(loop),
        ratio(loop, pipelined, 0.33 if delay_ms == 5 else None),
    ]


def eight_servers(kind):
    batches, round_trips = rates(kind, "batch", 20)
    return [kind, at_most(statistics.median(b / a for a, b in zip(batches, round_trips)), 1.5, 2)]


def distance():
    header = ["Server", "Round trip, ms", "One thread over a bare socket"]
    header += ["200 threads, thousands a second", "Over 200 each round trip"]
    header += ["Event loop, thousands a second", "Over a pipelined socket"]
    table("Hits at a distance", header, [one_server(kind, ms) for kind in KINDS for ms in (0, 1, 5, 50)])
    table("A batch of 100 keys on 8 servers, 20 ms away", ["Server", "Round trips"], map(eight_servers, KINDS))
