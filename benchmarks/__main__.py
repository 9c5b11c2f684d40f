"""`python -m benchmarks [NAME...] [--json]`: time each path beside its baseline."""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import fields
from importlib import import_module
from pathlib import Path

from benchmarks.timing import Options, Row, Unavailable, format_row

# Each names a function that yields rows. Those that are not in QUICK take minutes each, and run only when named.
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
    "backbone": "media:backbone",
    "download": "downloads:download",
    "epoch": "pipeline:epoch",
    "matrix": "pipeline:matrix",
    "caption": "captioning:caption",
    "caption-served": "captioning:caption_served",
    "writer-captions": "writer:captions",
    "writer-llama-cpp": "writer:llama_cpp",
    "writer-train": "writer:train",
    "serve-load": "captioning:serve_load",
    "export-rows": "exports:export_rows",
    "curate-million": "scale:curate_million",
    "large-store": "scale:large_store",
    "review": "review:large_queue",
}


def main() -> None:
    arguments = _parse_arguments()
    options = Options(**{field.name: getattr(arguments, field.name) for field in fields(Options)})
    names = list(BENCHMARKS) if "all" in arguments.names else arguments.names or list(QUICK)
    rows = _run_benchmarks(names, options)
    if arguments.json:
        print(json.dumps(list(rows)))
        return
    print(f"{'':<28}{'ours':>11}{'baseline':>11}{'ratio':>9}")
    for row in rows:
        print(format_row(row), flush=True)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Each path beside its baseline, in one run.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"`all`, or any of {', '.join(BENCHMARKS)}")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--precision", choices=["auto", "bf16", "float32"], default="auto", help="ours only")
    parser.add_argument("--peer", type=Path, help="a checkout of ImageCaptioning.pytorch, for `peers`")
    parser.add_argument("--clips", type=Path, help="a folder of videos for `frames` and `extraction`")
    parser.add_argument("--workspace", type=Path, help="a trained one, for `caption` and `serve-load`")
    parser.add_argument("--baseline", type=Path, help="another checkout of Poet, for `caption`")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {"all", *BENCHMARKS}:
        parser.error(f"no benchmark is named {min(unknown)}")
    return arguments


def _run_benchmarks(names: list[str], options: Options) -> Iterator[Row]:
    for name in names:
        module, function = BENCHMARKS[name].split(":")
        try:
            benchmark = getattr(import_module(f"benchmarks.{module}"), function)
            yield from benchmark(options)
        except Unavailable as reason:
            print(f"{name} is skipped: {reason}", file=sys.stderr)


if __name__ == "__main__":
    main()
