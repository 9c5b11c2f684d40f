"""`poet caption` for many products: a sheet of captions, or a platform's import file."""

import logging
import os
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from poet.catalog.local_media import with_local_media
from poet.catalog.source import CatalogSource, open_source
from poet.errors import PoetError
from poet.guard.constraints import Wishes
from poet.settings import Dataset
from poet.tracking.resolve import Champion, describe_model, resolve_model
from poet.utils.processes import unwind_on_terminate
from poet.utils.storage import as_location
from poet.workspace.layout import Workspace

if TYPE_CHECKING:
    from poet.inference.job_summary import JobSummary

log = logging.getLogger("poet")


def column_champions(model: str | None) -> dict[str, Champion]:
    """Return the champion of each column, if no model is named and the first data set's catalogue has several."""
    champions = _workspace_champions(model)
    return champions if len(champions) > 1 else {}


@dataclass(frozen=True)
class CatalogCommand:
    """The options that both kinds of output share."""

    catalog: str
    dataset: Dataset
    model: str | None
    trust_code: bool
    wishes: Wishes

    def write_captions(self, out: Path) -> None:
        """Write the catalogue with a caption in each row."""
        from poet.inference.catalog_io import require_new_output

        unwind_on_terminate()
        require_new_output(out)
        with self._open() as source:
            self._caption(source, out)

    def write_import(self, out: Path, overwrite: bool, accepted: Path | None) -> None:
        """Write the platform's import file, from new captions or from the sheet `accepted`."""
        from poet.inference.for_import import ImportPlan, review_sheet_for
        from poet.review.outcomes import decided_texts

        unwind_on_terminate()
        sheet = accepted or review_sheet_for(out)
        if out.exists() or out.is_symlink():
            raise PoetError(f"{out} exists already; name a new file")
        if sheet.exists() and not accepted:
            raise PoetError(f"{sheet} exists already; use its captions with --accepted, or name another --out")

        with self._open() as source:
            plan = ImportPlan.of(source, self._written_columns(), overwrite)
            plan.export.require_import_name(out)
            if not plan.ids:
                print("Every product has its text already, so nothing was written. To replace them, add --overwrite.")
                return
            workspace = Workspace.find()
            decided = decided_texts(workspace) if workspace else {}
            done = [name for name, text in decided.items() if text] if len(plan.columns) == 1 else []
            if not accepted and plan.ids.difference(done):
                self._caption(plan.to_caption(done), sheet)
            has_sheet = accepted or sheet.exists()
            written, held_back, without_caption = plan.write(out, sheet if has_sheet else None, decided)

        platform = plan.export.platform
        print(f"Wrote the texts of {written:,} of {len(plan.ids):,} products to {out}.")
        if without_caption:
            print(f"Without a caption in {sheet.name}: {without_caption:,}.")
        if held_back:
            print(
                f"Held back for review: {held_back:,}. In {sheet}, put `yes` in `reviewed` beside each one to publish. "
                f"Then run this command again with --accepted {sheet} and a new --out."
            )
        if written:
            print(f"In {platform.name}, load it under {platform.import_steps}.")

    def _open(self) -> AbstractContextManager[CatalogSource]:
        """A champion reads products by the columns that it learned from. A named model may be another shop's."""
        workspace = None if self.model else Workspace.find()
        usual_columns = workspace.settings.datasets[workspace.settings.matrix.datasets[0]].columns if workspace else {}
        return open_source(as_location(self.catalog), self.dataset, usual_columns)

    def _written_columns(self) -> list[str]:
        """A named model does not say which column it learned, so --column description=NAME does."""
        first, *further = _workspace_champions(self.model) or ["description"]
        return [self.dataset.columns.get("description", first), *further]

    def _describe_models(self) -> str:
        champions = column_champions(self.model)
        described = [f"{column}: {describe_model(champion)}" for column, champion in champions.items()]
        return "; ".join(described) or describe_model(self.model)

    def _caption(self, source: CatalogSource, out: Path) -> None:
        from poet.cluster.captioning import run_where_fastest
        from poet.inference.catalog_job import caption_catalog
        from poet.inference.job_summary import SUMMARY_VARIABLE

        with ExitStack() as downloads:
            folder, options = downloads.enter_context(resolve_model(self.model, self.trust_code))
            further = {
                column: downloads.enter_context(resolve_model(champion, self.trust_code))
                for column, champion in list(column_champions(self.model).items())[1:]
            }
            summary_file = os.environ.get(SUMMARY_VARIABLE)
            models = self._describe_models() if summary_file else ""  # before the job, during which an alias may move
            source = with_local_media(source, self.dataset.allow_hosts)
            summary = caption_catalog(source, folder, options, self.wishes, out, run_where_fastest, further)
        if summary_file:
            replace(summary, model=models).save(Path(summary_file))
        else:
            for rows, error in summary.causes:
                log.warning("%s failed like this: %s", "1 row" if rows == 1 else f"{rows:,} rows", error)
        _print_outcome(summary)


def _print_outcome(summary: "JobSummary") -> None:
    """Print the counts. Raises PoetError if every row failed."""
    failed = summary.failed
    if failed == summary.rows:
        _, error = summary.causes[0]
        raise PoetError(f"every row failed, most often like this: {error}. {summary.out} has each row's `error`")
    reviews = f"{summary.to_review:,} {'needs' if summary.to_review == 1 else 'need'} review"
    failures = f"; {failed:,} {'row has' if failed == 1 else 'rows have'} an `error`" if failed else ""
    print(f"Wrote {summary.rows - failed:,} captions to {summary.out}; {reviews}{failures}")


def _workspace_champions(model: str | None) -> dict[str, Champion]:
    """Return the champion of each column that the first data set's catalogue has, unless a model is named."""
    workspace = Workspace.find()
    if model or workspace is None:
        return {}
    settings = workspace.settings
    sharing = settings.datasets_sharing(settings.matrix.datasets[0])
    names = [name for name in settings.matrix.datasets if name in sharing]
    return {settings.datasets[name].written_column: Champion(name) for name in names}
