"""Starts subjects, runs them in alternating rounds, and prints tables."""

import argparse
import contextlib
import math
import os
import platform
import re
import statistics
import subprocess
from pathlib import Path

import workloads

SOURCE = Path(__file__).resolve().parent.parent
MANUAL = SOURCE.parent.parent / "docs/performance.md"
TAKE_OUR_HASH = "floor", "mutex", "tbb", "caffeine"
NOISY = 5  # Times as many rounds, where single ones differ by a fifth and the target is close.
options = argparse.Namespace()  # The command line.


def program(name):
    return options.build / "tests/bench" / f"bench-{name}"


def command(name, capacity):
    """`name` is a program, and may go on with its argument: "tbb", or "ways peek"."""
    if name.startswith("caffeine"):
        path = f"/usr/share/java/caffeine.jar:{options.build}/tests/bench"
        # The heap is touched in advance, or the timed rounds would pay for its page faults.
        heap = ["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-XX:+AlwaysPreTouch"]
        return ["java", *heap, "-cp", path, "CaffeineWorker", capacity, name]
    if name == "other":
        return ["env", f"LD_PRELOAD={options.against.resolve()}", program("xfetch"), capacity]
    file, *argument = name.split()
    return [program(file), capacity, *argument]


def keys_file(name, numbers):
    path = options.build / f"{name}.keys"
    if not path.exists() or path.stat().st_mtime < os.path.getmtime(workloads.__file__):
        path.write_bytes(workloads.encode(numbers()))
    return path


def first_keys(count):
    return keys_file(f"first-{count}", lambda: range(count))


class Child(subprocess.Popen):
    """A process that answers lines, and is killed at the end of its `with`."""

    def __init__(self, *words):
        pipe = subprocess.PIPE
        super().__init__(list(map(str, words)), stdin=pipe, stdout=pipe, bufsize=0)

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)

    def tell(self, line):
        self.stdin.write(f"{line}\n".encode())

    def hear(self):
        words = self.stdout.readline().decode().split()
        if not words:
            raise SystemExit(f"{' '.join(self.args)} ended with status {self.wait()}")
        return words

    def ask(self, line):
        self.tell(line)
        return [float(word) for word in self.hear()]


def subject(name, capacity):
    return Child(*command(name, capacity))


def check_spread(name, worker, path):
    """Stops the run if the hash that we give a peer uses fewer buckets than a random one would."""
    keys = path.stat().st_size // 16
    worker.ask(f"load {path}")
    for buckets in (1 << keys.bit_length() + more for more in (-1, 0, 1)):
        used, expected = worker.ask(f"spread {buckets}")[0], -buckets * math.expm1(-keys / buckets)
        if used < 0.98 * expected:
            raise SystemExit(f"{name}'s hash uses {used:.0f} of {buckets} buckets, not {expected:.0f}.")


@contextlib.contextmanager
def warmed(names, capacity, fill, sequence, verb="run", threads=(1, 2)):
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(subject(name, capacity)) for name in names}
        # xfetch is named first and filled last, because its default policy keeps values for a minute.
        for name, worker in reversed(workers.items()):
            if name.startswith(TAKE_OUR_HASH):
                check_spread(name, worker, fill)
            for line in (f"load {fill}", "pass", f"load {sequence}"):
                worker.ask(line)
            for count in threads * (5 if name.startswith("caffeine") else 1):
                worker.ask(f"{verb} {count} {options.ms}")
        yield workers


def race(workers, threads, verb="run", all_hits=True, rounds=None):
    """Millions of operations a second in each round, by subject and number of threads."""
    rates = {(name, count): [] for count in threads for name in workers}
    cells = list(rates)
    for _ in range(rounds or options.rounds):
        for name, count in cells:
            operations, ns, misses = workers[name].ask(f"{verb} {count} {options.ms}")
            if all_hits and misses > operations / 100:
                print(f"Warning: {name} missed {misses / operations:.0%} of a round of hits.\n")
            rates[name, count].append(operations / ns * 1000)
        cells.reverse()
    for name, count in [cell for cell in rates if cell[0].endswith("-inline")]:
        pooled = name.removesuffix("-inline"), count
        rates[pooled] = max(rates[pooled], rates.pop((name, count)), key=statistics.median)
    return rates


def bold_unless(met, text):
    return text if met else f"**{text}**"


def judged(text, target, met):
    return f"{bold_unless(met, text)}; target {target}"


def at_most(value, limit, digits=1):
    return judged(f"{value:,.{digits}f}", f"≤ {limit:,g}", value <= limit)


def ratio(ours, theirs, target=None, show_target=True):
    """The median of the rounds' ratios, with their quartiles."""
    low, median, high = statistics.quantiles([a / b for a, b in zip(ours, theirs)], method="inclusive")
    text = bold_unless(median >= (target or 0), f"{median:.2f}") + f" ({low:.2f}–{high:.2f})"
    return f"{text}; target ≥ {target:.3g}" if target and show_target else text


def rate(rounds):
    return f"{statistics.median(rounds):.3g}"


def table(title, header, rows):
    """Prints a table. With --write, it also goes under the line <!-- TITLE --> in the manual."""
    lines = ["| " + " | ".join(map(str, row)) + " |\n" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|\n")
    marker = f"<!-- {title} -->\n"
    text = marker + "".join(lines)
    print(text, flush=True)
    if options.write:
        old_table = re.escape(marker) + r"(\|.*\n)*"
        manual, found = re.subn(old_table, lambda _: text, MANUAL.read_text())
        MANUAL.write_text(manual)
        if not found:
            print(f"{MANUAL.name} has no marker for that table, so update its figures by hand.\n")


def describe_run():
    processor = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    compiler = subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    row = [processor[1] if processor else platform.machine(), len(os.sched_getaffinity(0))]
    row += [system, compiler, f"{options.rounds} of {options.ms} ms"]
    table("The run", ["Processor", "Cores", "System", "Compiler", "Rounds"], [row])
