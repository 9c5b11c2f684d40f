"""Commands that say how good the models are: the workspace's scores, and one model against another."""

import json
import math
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from poet.cli.options import Json, TrustCode, resolve_dataset_name
from poet.errors import PoetError
from poet.evaluation.convergence import was_still_improving
from poet.evaluation.records import DatasetInfo, FinishedCell, group_by_dataset, headline_prefix
from poet.utils.files import read_json_lines
from poet.workspace.layout import Workspace, finished_cells

if TYPE_CHECKING:
    from poet.tracking.comparing import ModelComparison

RESULT_COLUMNS = ("BLEU-1", "BLEU-4", "METEOR", "ROUGE_L", "CIDEr")
GUARDED_COLUMNS = ("CIDEr", "wrong_detail", "details_right", "details_found", "accepted", "accepted_wrong")
COLUMN_WIDTH = 8
SPLIT_NAMES = {"val": "validation", "test": "test"}

commands = typer.Typer()


@commands.command()
def compare(
    a: Annotated[str, typer.Argument(help="A version number, `champion`, an MLflow URI or run id, or a folder.")],
    b: Annotated[str, typer.Argument(help="The model to compare with it, named in any of those ways.")],
    dataset: Annotated[str | None, typer.Option(help="Default: the models' own, or the first in params.yaml.")] = None,
    split: Annotated[Literal["both", "val", "test"], typer.Option(help="The held-out rows to use.")] = "both",
    examples: Annotated[int, typer.Option(min=0, help="How many of the most changed captions to show.")] = 3,
    as_json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Say whether model B is better than model A, on held-out rows on which neither was trained."""
    from poet.tracking.comparing import compare_models

    workspace = Workspace.here()
    dataset = dataset and resolve_dataset_name(workspace, dataset)
    splits = list(SPLIT_NAMES) if split == "both" else [split]
    comparison = compare_models(workspace, a, b, dataset, splits, trust_code)
    if as_json:
        print(json.dumps(_comparison_as_json(comparison, examples), ensure_ascii=False))
    else:
        _print_comparison(comparison, examples)


def _comparison_as_json(comparison: "ModelComparison", examples: int) -> dict[str, Any]:
    outcome = comparison.outcome
    sides = zip("ab", comparison.models, outcome.scores, comparison.malformed, strict=True)
    difference = asdict(outcome.difference)
    return {
        "dataset": comparison.dataset,
        **{side: {"model": model, "CIDEr": score, "malformed": malformed} for side, model, score, malformed in sides},
        "difference": {name: value if math.isfinite(value) else None for name, value in difference.items()},
        "verdict": outcome.verdict,
        "rows": comparison.rows,
        "left_out": {"trained_on": comparison.trained_on, "near_duplicates": comparison.near_duplicates},
        "changed": len(outcome.changed),
        "changed_most": [asdict(pair) for pair in outcome.changed[:examples]],
        "notes": comparison.notes,
    }


def _print_comparison(comparison: "ModelComparison", examples: int) -> None:
    outcome = comparison.outcome
    print(f"{'':<3}{'CIDEr':>6}  malformed  model")
    for side, model, score, malformed in zip(
        "AB", comparison.models, outcome.scores, comparison.malformed, strict=True
    ):
        print(f"{side:<3}{score:6.1f}  {malformed:8.0f}%  {model}")

    difference = outcome.difference
    interval = f"95% interval {difference.low:+.1f} to {difference.high:+.1f}"
    print(f"\nB less A: {difference.value:+.1f}, {interval if len(outcome.pairs) > 1 else 'with no interval'}")
    print(f"Verdict: {outcome.verdict}")

    rows = " and ".join(f"{count:,} {SPLIT_NAMES[split]}" for split, count in comparison.rows.items())
    print(f"\nScored with the guard on {rows} rows of {comparison.dataset}, on which neither was trained.")
    if comparison.trained_on:
        print(f"Left out, as A or B was trained on them: {comparison.trained_on:,}")
    if comparison.near_duplicates:
        print(f"Left out, as near-duplicates of training rows: {comparison.near_duplicates:,}")
    for note in comparison.notes:
        print(note)

    print(f"Captions that differ: {len(outcome.changed):,} of {len(outcome.pairs):,}")
    for pair in outcome.changed[:examples]:
        print(f"\n{pair.id}  CIDEr {pair.a_score:.1f} to {pair.b_score:.1f}")
        print(f"  A:         {pair.a}")
        print(f"  B:         {pair.b}")
        print(f"  reference: {pair.reference}")


@commands.command()
def results(examples: Annotated[int, typer.Option(min=0, help="Captions to show for each data set.")] = 3) -> None:
    """Print the workspace's test scores, some captions, and which version is serving."""
    from poet.evaluation.ranking import best_cell

    workspace = Workspace.here()
    finished = finished_cells(workspace)
    if not finished:
        raise PoetError("there are no results yet; run `dvc repro`")

    by_dataset = group_by_dataset(finished)
    for dataset, cells in by_dataset.items():
        info = DatasetInfo.load(workspace.data(dataset).about)
        warning = " (synthetic data: they say nothing about real products)" if info.synthetic else ""
        print(f"\nTest scores on {dataset}{warning}")
        if info.drafts_note:
            print(info.drafts_note)
        prefix = headline_prefix(cells)
        if prefix:
            print("The references are processed as the paper's are.")
        _print_test_scores(cells, RESULT_COLUMNS, prefix)
        if any("guarded/accepted" in done.evaluation.test for done in cells):  # release 0.4.0 did not measure these
            print("\nWith the guard, as users get the captions")
            _print_test_scores(cells, GUARDED_COLUMNS, "guarded/")
        _print_not_computed(cells)
        if unfinished := [str(done.cell) for done in cells if was_still_improving(done.training)]:
            print(f"Still improving when training stopped: {', '.join(unfinished)}")

        best = best_cell(cells).cell
        print(f"\nBest on validation rows: {best.model}. The first table and these captions are without the guard.")
        for row in islice(read_json_lines(workspace.outputs(best).captions), examples):
            print(f"\n{row['id']}  {' | '.join(row['aspects'])}")
            print(f"  {best.model + ':':<11}{row['caption']}")
            print(f"  reference: {row['references'][0]}")

    print(flush=True)  # the scores show even while MLflow is slow to load or to answer
    from poet.tracking.serving import describe_serving

    for cells in by_dataset.values():
        print(describe_serving(workspace, cells))


def _print_test_scores(cells: list[FinishedCell], names: tuple[str, ...], prefix: str = "") -> None:
    widths = {name: max(COLUMN_WIDTH, len(name)) for name in names}
    print(f"{'model':<21}seed", *(name.rjust(widths[name]) for name in names))
    for done in cells:
        scores = {name: f"{value:.1f}" for name, value in done.evaluation.test.items()}
        columns = [scores.get(prefix + name, "-").rjust(widths[name]) for name in names]
        print(f"{done.cell.model:<21}{done.cell.seed:>4}", *columns)


def _print_not_computed(cells: list[FinishedCell]) -> None:
    """Print each reason once, with all the measures that some cell lacks for it."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in dict.fromkeys(pair for done in cells for pair in done.evaluation.not_computed.items()):
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        print(f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} not computed: {reason}")
