"""Measures xfetch beside its peers on two CPUs, and prints Markdown tables."""

import argparse
import os
import sys
import time
import traceback
from pathlib import Path

import coherence
import costs
import distance
import objects
import paths
import servers
import shared
import speed
import waiting
from harness import describe_run, options
from workloads import PATTERNS

JAVA = "g++ default-jdk-headless libcaffeine-java"
PEERS = f"{JAVA} librocksdb-dev libtbb-dev", "xfetch floor mutex tbb hyperclock caffeine"
SERVERS = "libhiredis-dev libssl-dev redis-server memcached python3-dogpile.cache python3-redis python3-hiredis"

# By name: the function, the Debian packages and the programs that it needs.
SECTIONS = {
    "hits": (speed.hits, f"{PEERS[0]} gnuplot-nox", PEERS[1]),
    "paths": (paths.paths, "git valgrind", paths.PROGRAMS),
    "objects": (objects.objects, "libjansson-dev", "json"),
    "batches": (speed.batches, "g++ libtbb-dev", "many xfetch tbb"),
    "threads": (speed.threads, "", "xfetch"),
    "sharing": (costs.sharing, "valgrind", "xfetch mutex"),
    "churn": (speed.churn, JAVA, "xfetch caffeine"),
    "traces": (costs.traces, JAVA, "xfetch caffeine"),
    "costs": (costs.time_in_callbacks, "", "probe"),
    "memory": (costs.memory, "", "probe"),
    "growth": (costs.growth, "g++ valgrind", "probe instructions"),
    "open": (costs.unused, "", "probe"),
    "network": (servers.network, SERVERS, "remote batch raw_redis raw_memcached"),
    "distance": (distance.distance, "libhiredis-dev libssl-dev redis-server memcached", "distance"),
    "coherence": (coherence.coherence, "libhiredis-dev libssl-dev redis-server memcached", "coherence"),
    "waiting": (waiting.waiting, "libhiredis-dev libssl-dev redis-server memcached", "waiting"),
    "load": (waiting.load, "libhiredis-dev libssl-dev redis-server memcached", "waiting"),
    "tags": (coherence.tag_writes, "libhiredis-dev libssl-dev redis-server memcached", "coherence"),
    "fleet": (servers.fleet, SERVERS, "member"),
    "shm": (shared.shm, shared.PACKAGES, shared.PROGRAMS),
}
ON_REQUEST = {
    "hot": (speed.hot, "", "xfetch mutex"),
    "cell": (speed.cell, "", "xfetch floor"),
}

parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
add = parser.add_argument
add("sections", nargs="*", help=f"{', '.join(SECTIONS)} (the default); {', '.join(ON_REQUEST)}")
add("--rounds", type=int, default=9, help="rounds for each figure (9)")
add("--ms", type=int, default=100, help="length of a round (100)")
add("--trace", type=Path, action="append", default=[], help="a key on each line, plain or .xz")
add("--entries", type=int, default=10_000_000, help="growth: the final size (10 million)")
add("--work", choices=[*PATTERNS, "misses", "mixed"], default="hot", help="cell: its work")
add("--threads", type=int, default=1, help="cell: its threads (1)")
add("--against", type=Path, help="cell: another libxfetch.so to race")
add("--write", action="store_true", help="put the tables and the chart in docs/")
add("--build", type=Path, help=argparse.SUPPRESS)
add("--needs", action="store_true", help=argparse.SUPPRESS)
parser.parse_intermixed_args(namespace=options)

if options.rounds < 2 or options.ms < 1 or options.entries < 1000:
    parser.error("the least are 2 rounds, 1 ms and 1000 entries")
for path in filter(None, [*options.trace, options.against]):
    if not path.is_file() or not path.stat().st_size:
        parser.error(f"{path} is missing or empty")
try:
    chosen = {name: (SECTIONS | ON_REQUEST)[name] for name in options.sections or SECTIONS}
except KeyError as name:
    parser.error(f"there is no section {name}")


def succeeds(name, section):
    """A section that fails does not cost an unattended run the others."""
    began = time.monotonic()
    try:
        section()
    except (Exception, SystemExit):
        traceback.print_exc()
        return False
    print(f"The section {name} took {time.monotonic() - began:.0f} s.\n", file=sys.stderr)
    return True


if options.needs:
    print(*sorted({name for _, packages, _ in chosen.values() for name in packages.split()}))
    print(*{f"bench-{name}" for _, _, programs in chosen.values() for name in programs.split()})
else:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    if not options.sections:
        describe_run()
    failed = [name for name, (section, _, _) in chosen.items() if not succeeds(name, section)]
    sys.exit(f"These sections failed: {', '.join(failed)}" if failed else 0)
