"""The sections that use a private Redis and memcached on loopback."""

import contextlib
import os
import select
import socket
import statistics
import sys
import time

from harness import NOISY, SOURCE, Child, at_most, first_keys, judged, options, program, race, rate, ratio, table

DOGPILE = [sys.executable, SOURCE / "subjects/dogpile_member.py"]
TAKEOVER_LIMIT_S = 5


@contextlib.contextmanager
def server(kind, *pin):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = {
        "redis": ["redis-server", "--bind", "127.0.0.1", "--save", "", "--logfile", os.devnull],
        "memcached": ["memcached", "-l", "127.0.0.1", "-u", "nobody", "-t", 1],
    }[kind]
    with Child(*pin, *words, "--port", port) as child:
        while child.poll() is None:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.01)
        else:
            raise SystemExit(f"{kind} did not start")
        yield f"{kind}://127.0.0.1:{port}"


def network():
    cpus, rows = sorted(os.sched_getaffinity(0)), []
    rounds = options.rounds * NOISY
    for kind in ("redis", "memcached"):
        with server(kind, "taskset", "-c", cpus[-1]) as address, contextlib.ExitStack() as stack:
            names = {"raw": f"raw_{kind}", "single": "remote", "batch": "batch"}
            lines = {name: [program(file), 0, address] for name, file in names.items()}
            if kind == "redis":
                lines["dogpile"] = [*DOGPILE, address, "default"]
            workers = {}
            for name, words in lines.items():
                workers[name] = stack.enter_context(Child("taskset", "-c", cpus[0], *words))
                workers[name].ask(f"load {first_keys(100)}")
                workers[name].ask("pass")
            rates = {name: [x * 1000 for x in xs] for (name, _), xs in race(workers, [1], rounds=rounds).items()}
        raw, single = rates["raw"], rates["single"]
        dogpile = ratio(rates["dogpile"], raw) if "dogpile" in rates else "not run"
        rows.append([kind, rate(raw), ratio(single, raw, 0.9), dogpile, ratio(rates["batch"], single, 10)])
    header = ["Server", "Raw, thousands a second", "xfetch over raw", "dogpile over raw", "Batch over single"]
    table("Hits on a server", header, rows)


def events(members):
    """Name, time and value of all that the members report until each is done."""
    seen = []
    for member in members:
        while (words := member.hear())[0] != "done":
            seen.append((words[0], int(words[1]), words[2]))
    return seen


def stampede(members, key, ms, value):
    for member in members:
        member.tell(f"get {key} 5 {ms} {value}")
    seen = events(members)
    return [[ns for name, ns, _ in seen if name == wanted] for wanted in ("ended", "served")]


def invalidation_is_kept(first, second):
    first.tell("get changing 1 250 old")
    first.hear()
    second.tell("invalidate changing")
    events([first, second])
    second.tell("get changing 1 0 new")
    return events([second])[-1][2] == "new"


def takeover_s(holder, heir):
    holder.tell("get orphan 1 20000 old")
    holder.hear()
    heir.tell("get orphan 5 0 new")
    holder.kill()
    killed_ns = time.monotonic_ns()
    if not select.select([heir.stdout], [], [], TAKEOVER_LIMIT_S)[0]:
        return float("inf")
    return (int(heir.hear()[1]) - killed_ns) / 1e9


def fleet_row(kind, tuning):
    with server(kind) as address, contextlib.ExitStack() as stack:
        words = [*DOGPILE, address, tuning] if tuning else [program("member"), address]
        members = [stack.enter_context(Child(*words)) for _ in range(4)]
        stampede(members, "warm-up", 20, "value")
        # The recompute's length varies, so that it keeps no step with anybody's polling.
        rounds = [stampede(members, n, 200 + n * 37 % 100, "value") for n in range(options.rounds)]
        recomputes = max(len(ended) for ended, _ in rounds)
        delay = statistics.median(ns - min(ended) for ended, served in rounds for ns in served) / 1e6
        calls = len(stampede(members, "failing", 250, "failure")[0])
        kept = invalidation_is_kept(*members[:2])
        takeover = takeover_s(*members[:2])
    word = "kept" if kept else "lost"
    if tuning:
        late = f"none in {TAKEOVER_LIMIT_S}" if takeover > TAKEOVER_LIMIT_S else f"{takeover:.1f}"
        return [f"dogpile, {tuning}", recomputes, f"{delay:.1f}", calls, word, late]
    limit_ms = 2 if kind == "redis" else 25
    counts = at_most(recomputes, 1, 0), at_most(delay, limit_ms, 2), at_most(calls, 1, 0)
    return [f"xfetch, {kind}", *counts, judged(word, "kept", kept), at_most(takeover, 3)]


def fleet():
    fleets = ("redis", None), ("memcached", None), ("redis", "default"), ("redis", "tuned")
    header = ["Fleet", "Recomputes", "Waiter's delay, ms", "Failing calls", "Invalidation", "Takeover, s"]
    table("Four processes of five threads", header, [fleet_row(*one) for one in fleets])
