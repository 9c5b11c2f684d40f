"""`python -m benchmarks [NAME...] [--json]`."""

import argparse
import json

from benchmarks.model import poet_beam, poet_train

BENCHMARKS = {"poet-train": poet_train, "poet-beam": poet_beam}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Videos a second, ours and the baseline's.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--precision", choices=["auto", "bf16", "float32"], default="auto", help="ours only")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is named {min(unknown)}")
    rows = [BENCHMARKS[name](name, options.batch_size, options.precision) for name in options.names or BENCHMARKS]
    if options.json:
        print(json.dumps(rows))
        return
    print(f"{'':<12}{'ours':>10}{'baseline':>10}{'ratio':>8}{'first call':>12}")
    for row in rows:
        print("{name:<12}{ours:10.1f}{baseline:10.1f}{ratio:7.1f}x{first_call_seconds:10.1f} s".format(**row))


if __name__ == "__main__":
    main()
