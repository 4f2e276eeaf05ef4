"""The section that compares a hit with an object to parsing on each hit."""

import statistics
import subprocess

from harness import options, program, ratio, table

SIZES = {"2 KB": 2_000, "100 KB": 100_000, "3 MB": 3_000_000}


def objects():
    rows = []
    for near, place in enumerate(("In memory", "Near copy")):
        for label, size in SIZES.items():
            words = [program("json"), size, near, options.rounds, options.ms]
            lines = subprocess.check_output(list(map(str, words)), text=True).splitlines()
            rounds = [[float(ns) for ns in line.split()] for line in lines]
            plain, kept, _ = columns = list(zip(*rounds))
            times = [f"{statistics.median(column):,.0f}" for column in columns]
            rows.append([place, label, *times, ratio(plain, kept, 2 / 3)])
    header = ["Record", "JSON", "Plain hit", "With its object", "Parsed again", "Object's rate over plain"]
    table("A hit on a document, ns", header, rows)
