"""One model's search: plans its trials, has Ray Tune run them, logs them, and writes the winner to params.yaml."""

from dataclasses import replace
from functools import partial

from poet.cluster.tuning import TrialEnded, TrialEvent, TrialJob, run_trials
from poet.errors import PoetError
from poet.evaluation.records import Cell, DatasetInfo
from poet.settings import change_settings
from poet.stages.train import logged_params, make_job, training_identity
from poet.tracking.tuning import SearchRuns, search_runs
from poet.training.checkpoint import CheckpointStore
from poet.training.events import print_epoch
from poet.training.validation import selection_score
from poet.tuning.space import Point, Space, describe_point, sample_points
from poet.tuning.trials import Trial
from poet.utils.files import digest
from poet.workspace.layout import Workspace


def check_space(workspace: Workspace, model: str, space: Space, trials: int) -> None:
    """Raise PoetError if the model lacks a setting of the space, or refuses a value that the search would try."""
    for point in sample_points(space, trials):
        try:
            _with_point(workspace, model, point).spec(model).completed()
        except PoetError as error:
            cause = str(error).removeprefix("params.yaml: ")  # which is not at fault
            raise PoetError(f"{model} cannot try {describe_point(point)}: {cause}") from None


class SettingsSearch:
    """Trains a cell with its present settings and with `budget - 1` points of a space. It never reads a test row."""

    def __init__(self, workspace: Workspace, cell: Cell, space: Space, budget: int) -> None:
        self.workspace = workspace
        self.cell = cell
        self.space = space
        points = sample_points(space, budget - 1)
        # The first point is the same whatever the budget, and whichever winner an earlier run has written.
        first = _with_point(workspace, cell.model, points[0])
        self.key = digest(repr(space), training_identity(first, cell))

        by_identity: dict[str, Trial] = {}
        for trial in map(self._plan_trial, [{}, *points]):
            by_identity.setdefault(trial.identity, trial)
        self.trials = list(by_identity.values())

    @property
    def title(self) -> str:
        is_synthetic = DatasetInfo.load(self.workspace.data(self.cell.dataset).about).synthetic
        return f"{self.cell.model} on {self.cell.dataset}" + (" (synthetic data)" if is_synthetic else "")

    def run(self) -> Trial:
        """Run the trials that have not finished, and return the best. Raises PoetError if none can be completed."""
        for remark in self.trials[0].job.make_trainer().check():
            print(f"{self.title}: {remark}")
        params = vars(self.cell) | {f"space.{key}": values for key, values in self.space.items()}
        with search_runs(self.workspace, f"tune {self.title}", self.key, params) as runs:
            if any(trial.outcome == "unfinished" for trial in self.trials):
                jobs = [TrialJob(trial.job, trial.checkpoints, trial.history) for trial in self.trials]
                storage = self.workspace.checkpoints / self.key
                run_trials(jobs, partial(self._on_event, runs), storage, self.workspace.settings.cluster)
            winner = self._winner()
            runs.log_winner(str(winner), winner.best)
        return winner

    def adopt(self, winner: Trial) -> None:
        """Write the winner's settings under the model's entry. Its checkpoint stays, for `dvc repro` to pick up."""
        if winner.point:
            change_settings(self.workspace.root / "params.yaml", _entry_changes(self.cell.model, winner.point))
        for trial in self.trials:
            if trial is not winner:
                trial.checkpoints.folder.remove()

    def _plan_trial(self, point: Point) -> Trial:
        workspace = _with_point(self.workspace, self.cell.model, point)
        job = make_job(workspace, self.cell)
        identity = training_identity(workspace, self.cell)
        checkpoints = CheckpointStore(workspace.checkpoints / identity)
        params = logged_params(workspace.settings, self.cell, job)
        record_path = workspace.private / "tuning" / self.key / f"{identity}.json"
        return Trial(point, job, params, identity, checkpoints, record_path)

    def _on_event(self, runs: SearchRuns, index: int, event: TrialEvent) -> None:
        trial = self.trials[index]
        if trial.outcome != "unfinished":  # it is only being replayed for the scheduler
            return
        run = runs.trial(f"{self.cell.model}, {trial}", trial.identity, trial.params)
        if isinstance(event, TrialEnded):
            runs.end_trial(run, event.outcome, trial.best, event.error)
            trial.finish(event.outcome, event.error)
            print(f"{self.title}, {trial}  {event.outcome}  {event.error}".rstrip(), flush=True)
        elif event.epoch > len(trial.history):  # a worker that was restarted reports its earlier epochs again
            trial.history.append(event.metrics)
            runs.log_epoch(run, event.epoch, event.metrics)
            print_epoch(f"{self.title}, {trial}", event)

    def _winner(self) -> Trial:
        complete = [trial for trial in self.trials if trial.outcome == "complete"]
        if not complete:
            cause = next((trial.error for trial in self.trials if trial.error), "the search was interrupted")
            raise PoetError(f"no trial of {self.title} was completed: {cause}")
        return max(complete, key=lambda trial: selection_score(trial.best))  # the present settings win a tie


def _entry_changes(model: str, point: Point) -> Point:
    return {f"models.{model}.{key}": value for key, value in point.items()}


def _with_point(workspace: Workspace, model: str, point: Point) -> Workspace:
    return replace(workspace, changes=_entry_changes(model, point))
