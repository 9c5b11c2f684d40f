"""`python -m benchmarks.gpu [--json FILE]`: check every model on a GPU and time it, in under ten minutes.

It needs no network and no workspace. A part is imported only when it runs, so a missing package costs only its own.
"""

import argparse
import faulthandler
import multiprocessing
import os
import pkgutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from benchmarks.gpu_model import FULL, REHEARSAL, Scale
from benchmarks.timing import Row, format_row
from poet.utils.devices import describe_device, precision_dtype, select_device
from poet.utils.files import write_json

SECONDS_IN_ALL = 560
SECONDS_PER_PART = 150  # so that one that hangs leaves time for the rest


class Part(NamedTuple):
    """A function that raises if its check fails, and that may return rows of figures."""

    name: str
    function: str  # as "module:function"
    argument: object
    uses_cuda_graphs: bool = False


@dataclass
class Outcome:
    name: str
    status: Literal["passed", "failed", "not run"]
    reason: str = ""
    rows: list[Row] = field(default_factory=list)
    seconds: float = 0


def all_parts(scale: Scale) -> Iterator[Part]:
    yield Part("oracle", "benchmarks.gpu_model:check_oracle", scale)
    yield from _model_checks(scale)
    for name, function in [
        ("training", "benchmarks.gpu_model:training"),
        ("search", "benchmarks.gpu_model:search"),
        ("epoch", "benchmarks.gpu_pipeline:epoch"),
        ("captions", "benchmarks.gpu_pipeline:captions"),
    ]:
        yield Part(name, function, scale)
        yield Part(f"{name} with graphs", function, scale, uses_cuda_graphs=True)
    yield Part("backbone", "benchmarks.gpu_pipeline:backbone", scale)


def _model_checks(scale: Scale) -> Iterator[Part]:
    try:
        from poet.models.registry import MODELS
    except ModuleNotFoundError:  # the same import fails in the part, which then names the package
        yield Part("every model", "benchmarks.gpu_checks:check_round_trip", None)
        return
    for name, entry in MODELS.items():
        yield Part(f"{name}: round trip", "benchmarks.gpu_checks:check_round_trip", name)
        if not entry.network or name == "nearest":  # which has no weights
            continue
        yield Part(f"{name}: gradients", "benchmarks.gpu_checks:check_gradients", name)
        if scale is FULL or name == "poet-plus":  # a CPU captures no graph, so one model rehearses the check
            yield Part(f"{name}: graphs", "benchmarks.gpu_checks:check_graphs", name, uses_cuda_graphs=True)
    for name in ("poet-plus", "poet-writer"):
        yield Part(f"{name}: float16", "benchmarks.gpu_checks:check_round_trip_in_float16", name)


def run_parts(parts: Iterable[Part], seconds_in_all: float = SECONDS_IN_ALL) -> Iterator[Outcome]:
    """Run the parts in a worker process. A CUDA error spoils its process, so each failure brings a new one."""
    deadline = time.monotonic() + seconds_in_all
    with tempfile.TemporaryDirectory() as scratch:
        worker = _new_worker()
        for part in parts:
            start = time.monotonic()
            if start >= deadline:
                yield Outcome(part.name, "failed", "no time was left")
                continue
            try:
                outcome = worker.submit(_run_part, part, min(SECONDS_PER_PART, deadline - start), scratch).result()
            except BrokenExecutor:
                outcome = Outcome(part.name, "failed", "its process crashed or ran out of time")
            outcome.seconds = time.monotonic() - start
            if outcome.status == "failed":
                worker.shutdown()
                worker = _new_worker()
            yield outcome
        worker.shutdown()


def _new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))


def _run_part(part: Part, seconds: float, scratch: str) -> Outcome:
    tempfile.tempdir = scratch  # which is removed even if this process dies
    os.environ["POET_CUDA_GRAPHS"] = str(int(part.uses_cuda_graphs))
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        torch.cuda.empty_cache()
        torch.manual_seed(0)
        rows = pkgutil.resolve_name(part.function)(part.argument)
        return Outcome(part.name, "passed", rows=list(rows or ()))
    except Exception as error:
        if package := _missing_package(error):
            return Outcome(part.name, "not run", f"it needs {package}")
        traceback.print_exc()
        return Outcome(part.name, "failed", f"{type(error).__name__}: {error}")
    finally:
        faulthandler.cancel_dump_traceback_later()


def _missing_package(error: Exception) -> str | None:
    """Return the package that is not installed, if that is the error. One that only lacks a module is at fault."""
    package = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else None
    return None if not package or sys.modules.get(package) else package


def main() -> None:
    arguments = _parse_arguments()
    if arguments.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        sys.exit("there is no GPU here; --rehearse runs on the CPU, and `python -m benchmarks` times the CPU")
    device = select_device()
    machine = {"device": describe_device(device), "dtype": str(precision_dtype(device)), "torch": torch.__version__}
    print(*machine.values(), sep=", ", flush=True)

    # A new worker is forked with these already imported.
    multiprocessing.set_forkserver_preload(["benchmarks.gpu_model", "torch._dynamo"])
    parts = all_parts(REHEARSAL if arguments.rehearse else FULL)
    outcomes = []
    for outcome in run_parts(part for part in parts if arguments.only in part.name):
        print(f"{outcome.name:<36}{outcome.seconds:6.1f} s  {outcome.status}  {outcome.reason}".rstrip(), flush=True)
        for row in outcome.rows:
            print(" ", format_row(row), flush=True)
        outcomes.append(outcome)
        if arguments.json:  # after each part, so that a run that is cut off keeps its figures
            write_json(arguments.json, machine | {"parts": list(map(asdict, outcomes))})

    counts = Counter(outcome.status for outcome in outcomes)
    if not counts:
        sys.exit(f"no part's name holds {arguments.only!r}")
    print(", ".join(f"{count} {status}" for status, count in counts.items()))
    sys.exit(1 if counts["failed"] else 0)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description="Check every model on a GPU, and time it.")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to keep the outcomes and the figures")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the parts whose names hold this text")
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU, at tiny sizes")
    return parser.parse_args()


if __name__ == "__main__":
    main()
