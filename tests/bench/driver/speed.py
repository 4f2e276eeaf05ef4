"""The sections that race caches in memory."""

import subprocess

from harness import MANUAL, SOURCE, first_keys, keys_file, options, race, rate, ratio, table, warmed
from workloads import LENGTH, PATTERNS

CAFFEINE = ["caffeine", "caffeine-inline", "caffeine-ticker", "caffeine-ticker-inline"]


def race_hits(names, pattern, threads):
    keys, order = PATTERNS[pattern]
    with warmed(names, max(2 * keys, 1024), first_keys(keys), keys_file(pattern, order)) as workers:
        return race(workers, threads)


# By peer: the least ratio of xfetch to it, and the rows that this applies to ("" is all).
HIT_TARGETS = {
    "tbb": {"hot, 2": 5, "uniform": 1},
    "hyperclock": {"": 1.2},
    "caffeine": {"": 1.5},
}
CHURN_TARGETS = {"caffeine": {"misses, 1": 1.2, "misses, 2": 1.5, "mixed": 1}}


def cells(results):
    """The label, the number of threads and the rates of each row."""
    for work, rates in results.items():
        for count in sorted({count for _, count in rates}):
            yield f"{work.replace('zipf', 'Zipf')}, {count}", count, rates


def subjects(results):
    return list(dict.fromkeys(name for rates in results.values() for name, _ in rates))


def describe(targets):
    return "; ".join(f"{least} on {rows}" if rows else str(least) for rows, least in targets.items())


def target_for(label, targets):
    return next((least for rows, least in targets.items() if label.startswith(rows)), None)


def compare(title, results, targets=None):
    """Prints the rate of the first subject, and its ratio to each of the others."""
    ours, *peers = subjects(results)
    wanted = [(targets or {}).get(peer, {}) for peer in peers]
    rows = [["Target", "", *map(describe, wanted)]] if targets else []
    for label, count, rates in cells(results):
        ratios = (
            ratio(rates[ours, count], rates[peer, count], target_for(label, least), show_target=False)
            for peer, least in zip(peers, wanted)
        )
        rows.append([label, rate(rates[ours, count]), *ratios])
    table(title, ["Work, threads", "Million/s", *peers], rows)


def scaling(work, rates, target):
    row = [work, ratio(rates["xfetch", 2], rates["xfetch", 1], target)]
    table(f"Scaling of {work}", ["Work", "Two threads over one"], [row])


def hit_tables(title, names, patterns):
    results = {pattern: race_hits(names, pattern, (1, 2)) for pattern in patterns}
    compare(title, results, HIT_TARGETS)
    scaling("hot", results["hot"], 1.8)
    return results


def hot():
    hit_tables("Hits on one key", ["xfetch", "mutex"], ["hot"])


def hits():
    results = hit_tables("Hits", ["xfetch", "floor", "mutex", "tbb", "hyperclock", *CAFFEINE], PATTERNS)
    if options.write:
        draw_chart(results)


def draw_chart(results):
    names = subjects(results)
    rows = [["Work, threads", *names]]
    for label, count, rates in cells(results):
        rows.append([label, *(rate(rates[name, count]) for name in names)])
    data = options.build / "hits.tsv"
    data.write_text("".join("\t".join(row) + "\n" for row in rows))
    subprocess.run(["gnuplot", "-c", SOURCE / "chart.gp", data, MANUAL.with_name("hits.svg")], check=True)


def batches():
    results = {"uniform": race_hits(["many", "xfetch", "tbb"], "uniform", (1, 2))}
    rows = []
    for label, count, rates in cells(results):
        ours = rates["many", count]
        ratios = ratio(ours, rates["xfetch", count], 2), ratio(ours, rates["tbb", count], 1)
        rows.append([label, rate(ours), *ratios])
    table("Batches of 100", ["Work, threads", "Million keys/s", "Over single gets", "Over tbb"], rows)


def threads():
    rows = []
    for pattern in PATTERNS:
        rates = race_hits(["xfetch"], pattern, (2, 16, 64))
        rows.append([pattern.replace("zipf", "Zipf"), *(ratio(rates["xfetch", n], rates["xfetch", 2], 0.9) for n in (16, 64))])
    table("Many threads", ["Work", "16 threads over 2", "64 threads over 2"], rows)


def race_work(names, work, counts):
    if work in PATTERNS:
        return race_hits(names, work, counts)
    if work == "misses":
        setup, verb = (20_000, first_keys(40_000), first_keys(LENGTH)), "run"
    else:
        keys, order = PATTERNS["zipf"]
        setup, verb = (2 * keys, first_keys(keys), keys_file("zipf", order)), "mix"
    with warmed(names, *setup, verb) as workers:
        return race(workers, counts, verb, all_hits=False)


def churn():
    results = {work: race_work(["xfetch", *CAFFEINE], work, (1, 2)) for work in ("misses", "mixed")}
    compare("Misses and sets", results, CHURN_TARGETS)
    scaling("misses", results["misses"], 1.6)


def cell():
    others = ["other"] if options.against else ["floor"] if options.work in PATTERNS else []
    compare("One cell", {options.work: race_work(["xfetch", *others], options.work, [options.threads])})
