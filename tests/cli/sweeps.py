"""Write a table for the command, and read what it wrote."""

import csv
import json
from pathlib import Path


def write(name="d.csv", **columns):
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def predictions(printed):
    return [row["prediction"] for row in csv.DictReader(printed.out.splitlines())]


def summary():
    return json.loads(Path("results/results.json").read_text())


def column(printed, name):
    return [row[name] for row in csv.DictReader(printed.out.splitlines())]
