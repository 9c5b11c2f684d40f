"""`poet tune`."""

import unicodedata
from typing import TYPE_CHECKING, Annotated

import typer

from poet.cli.options import DatasetName, parse_assignments, resolve_dataset_name
from poet.errors import PoetError
from poet.evaluation.records import Cell
from poet.utils.processes import child_process, python, unwind_on_terminate
from poet.workspace.layout import Workspace

if TYPE_CHECKING:
    from poet.tuning.search import SettingsSearch
    from poet.tuning.trials import Trial

SCORE_COLUMNS = ("val/CIDEr", "val/reward", "val/loss")

commands = typer.Typer()


@commands.command()
def tune(
    models: Annotated[list[str] | None, typer.Argument(help="Default: each model of the matrix that trains.")] = None,
    over: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUES",
            help="A setting to search, such as model.width=128,256; repeatable. Default: train.lr=0.0003..0.03.",
        ),
    ] = None,
    trials: Annotated[int, typer.Option(min=2, max=1000, help="For each model, with its present settings.")] = 8,
    dataset: DatasetName = None,
) -> None:
    """Search for each model's best settings on validation rows, and write them to its entry in params.yaml."""
    workspace = Workspace.here()
    dataset = resolve_dataset_name(workspace, dataset)
    unwind_on_terminate()

    from poet.tuning.search import SettingsSearch, check_space
    from poet.tuning.space import parse_space

    half_width = [unicodedata.normalize("NFKC", text) for text in over or ()]  # a Chinese keyboard types ＝ and ，
    space = parse_space(parse_assignments(half_width, "--over"))
    models = _models_to_tune(workspace, models)
    for model in models:
        check_space(workspace, model, space, trials)
    _prepare_data(workspace, dataset)

    seed = workspace.settings.matrix.seeds[0]
    for model in models:
        search = SettingsSearch(workspace, Cell(dataset, model, seed), space, trials)
        winner = search.run()
        search.adopt(winner)
        _print_trials(search, winner)


def _models_to_tune(workspace: Workspace, named: list[str] | None) -> list[str]:
    for model in named or ():
        if model not in workspace.settings.models:
            raise PoetError(f"params.yaml has no entry {model!r} under `models`")
        if not workspace.spec(model).learns():
            raise PoetError(f"{model} has nothing to train, and so nothing to tune")
    models = named or [model for model in workspace.settings.matrix.models if workspace.spec(model).learns()]
    if not models:
        raise PoetError("no model of the matrix has anything to train; name one, as in `poet tune poet-plus`")
    return list(dict.fromkeys(models))


def _prepare_data(workspace: Workspace, dataset: str) -> None:
    """Have DVC bring all that training reads up to date."""
    command = python("dvc", "--wait-for-lock", "repro", f"text@{dataset}", f"features@{dataset}")
    with child_process(command, workspace.root) as dvc:
        if dvc.wait():
            raise PoetError(f"the data of {dataset} could not be prepared; the lines above say why")


def _print_trials(search: "SettingsSearch", winner: "Trial") -> None:
    columns = [name for name in SCORE_COLUMNS if name in winner.best]
    print(f"\nTrials of {search.title}, each at its best epoch")
    print(*(f"{name:>10}" for name in columns), "epochs", f"{'outcome':<13}", "settings", sep="  ")
    for trial in search.trials:
        scores = [f"{trial.best[name]:10.2f}" if trial.best else f"{'-':>10}" for name in columns]
        settings = f"{trial}: {trial.error}" if trial.error else trial
        print(*scores, f"{len(trial.history):6}", f"{trial.outcome:<13}", settings, sep="  ")

    model = search.cell.model
    if winner.point:
        print(f"Wrote {winner} under models.{model} in params.yaml. Run `dvc repro` to score it.\n", flush=True)
    else:
        print(f"No trial beat the present settings of {model}.\n", flush=True)
