"""Compare `willfit check` with memory that other people measured on real GPUs.

Exits with 1 if a target is missed, a job gets no verdict, or one that ran out of memory "fits".
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import check
import output
import ranges
import rows
import scoring
import workloads

LINES_OF_A_FAILED_RUN = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python", default=sys.executable, help="interpreter with torch (default: this one)"
    )
    parser.add_argument(
        "--source", action="append", choices=workloads.SOURCES, help="repeatable (default: all)"
    )
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="runs at a time")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write each row's results here")
    parser.add_argument(
        "--captures", type=Path, metavar="DIR", help="keep captures here, and reuse those there"
    )
    parser.add_argument(
        "--rows",
        type=Path,
        default=Path(__file__).with_name("measurements.csv"),
        metavar="FILE",
        help="measurements to use in place of the bundled ones",
    )
    parser.add_argument(
        "--zero-grad",
        choices=["before_forward", "before_backward"],
        help="run only the rows that do not record where gradients were cleared, with this place",
    )
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not args.rows.is_file():
        parser.error(f"no such file: {args.rows}")
    if not check.is_installed():
        parser.error(f"willfit is not installed for {sys.executable}")
    return args


@cache
def can_import(module: str, python: str) -> bool:
    return not subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode


def can_run(row: rows.Row, python: str) -> bool:
    module = row.options.get("needs")
    if module and not can_import(module, python):
        print(f"{row.id} is left out: {row.model} needs {module}", file=sys.stderr)
        return False
    return True


def run_all(measurements: list[rows.Row], args: argparse.Namespace) -> list[scoring.Result]:
    distinct = list(dict.fromkeys(map(workloads.of, measurements)))
    outcomes = {}
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(args.jobs) as pool:
        captures = args.captures or Path(temporary)
        captures.mkdir(parents=True, exist_ok=True)
        finished = pool.map(lambda workload: check.run(workload, args.python, captures), distinct)
        for workload, outcome in zip(distinct, finished, strict=True):
            outcomes[workload] = outcome
            show_progress(f"{len(outcomes)}/{len(distinct)}", workload, outcome)
    return [(row, outcomes[workloads.of(row)]) for row in measurements]


def show_progress(position: str, workload: workloads.Workload, outcome: check.Outcome) -> None:
    job = shlex.join([workload.script.name, *workload.arguments])
    print(f"[{position}] {outcome.verdict}, {outcome.seconds:.0f} s: {job}", file=sys.stderr)
    if outcome.verdict == "unknown":
        print(*outcome.output.splitlines()[-LINES_OF_A_FAILED_RUN:], sep="\n", file=sys.stderr)


def main() -> int:
    args = parse_arguments()
    sources = args.source or list(workloads.SOURCES)
    measurements = rows.read(args.rows, sources, args.zero_grad)
    measurements = [row for row in measurements if can_run(row, args.python)]
    if not measurements:
        sys.exit(f"{args.rows} has no rows from {', '.join(sources)}")
    measurements.sort(key=lambda row: (sources.index(row.source), row.metric))

    results = run_all(measurements, args)
    comparisons = scoring.compare(results)
    summaries = scoring.summarise(comparisons)
    coverages = ranges.cover(results)
    sections = (
        output.error_table(summaries),
        output.verdicts(results),
        output.coverage(coverages),
        output.targets(summaries, coverages[-1]),
    )
    print("\n\n".join("\n".join(lines) for lines in sections if lines))
    if args.json:
        text = json.dumps(output.records(results, comparisons), indent=1)
        args.json.write_text(text + "\n", encoding="utf-8")

    missed = any(summary.has_target and not summary.meets_target for summary in summaries)
    unanswered = any(outcome.verdict == "unknown" for _, outcome in results)
    false_fit = any(row.metric == "oom" and outcome.verdict == "fits" for row, outcome in results)
    return int(missed or not coverages[-1].meets_target or unanswered or false_fit)


if __name__ == "__main__":
    sys.exit(main())
