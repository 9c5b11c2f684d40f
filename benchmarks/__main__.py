"""`python -m benchmarks [NAME...] [--json]`."""

import argparse
import json
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.timing import Options, Row, Unavailable

# Each function gives rows. Those after the first group take minutes each, and run only when named.
QUICK = {
    "poet-train": "model:poet_train",
    "poet-beam": "model:poet_beam",
    "poet-train-float32": "model:poet_train_float32",
    "poet-train-ragged": "model:poet_train_ragged",
    "poet-memory": "model:poet_memory",
    "metrics": "scoring:metrics",
    "reward": "scoring:reward",
}
BENCHMARKS = QUICK | {
    "peers": "peers:peers",
    "crowded": "model:crowded",
    "frames": "media:frames",
    "extraction": "media:extraction",
    "epoch": "pipeline:epoch",
    "matrix": "pipeline:matrix",
    "caption": "captioning:caption",
    "serve-load": "captioning:serve_load",
    "curate-million": "scale:curate_million",
    "large-store": "scale:large_store",
}


def show(row: Row) -> None:
    more = (
        f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}" for key, value in list(row.items())[5:]
    )
    print(
        "{name:<28}{ours:11,.2f}{baseline:11,.2f}{ratio:8.2f}x  {unit:<11}".format(**row), ", ".join(more), flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Each path beside its baseline, in one run.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"`all`, or any of {', '.join(BENCHMARKS)}")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--precision", choices=["auto", "bf16", "float32"], default="auto", help="ours only")
    parser.add_argument("--peer", type=Path, help="a checkout of ImageCaptioning.pytorch, for `peers`")
    parser.add_argument("--clips", type=Path, help="a folder of videos for `frames` and `extraction`")
    parser.add_argument("--workspace", type=Path, help="one with a champion, for `caption` and `serve-load`")
    given = parser.parse_args()
    if unknown := set(given.names) - {"all", *BENCHMARKS}:
        parser.error(f"no benchmark is named {min(unknown)}")
    options, rows = Options(given.batch_size, given.precision, given.peer, given.clips, given.workspace), []
    if not given.json:
        print(f"{'':<28}{'ours':>11}{'baseline':>11}{'ratio':>9}")
    for name in BENCHMARKS if "all" in given.names else given.names or QUICK:
        module, function = BENCHMARKS[name].split(":")
        try:
            for row in getattr(import_module(f"benchmarks.{module}"), function)(options):
                rows.append(row)
                if not given.json:
                    show(row)
        except Unavailable as reason:
            print(f"{name} is skipped: {reason}", file=sys.stderr)
    if given.json:
        print(json.dumps(rows))


if __name__ == "__main__":
    main()
