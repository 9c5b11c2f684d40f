"""The page: drop in a video, edit its aspects, read the candidates and see why."""

from tempfile import TemporaryFile

from fastapi import FastAPI, Request
from nicegui import events, ui

from poet.errors import PoetError
from poet.guard.constraints import MAX_CANDIDATES, Wishes
from poet.inference.view import render_view, translate_note, translations
from poet.settings import Language
from poet.web.api import make_app
from poet.web.service import MAX_FILES, CaptionService, Limits, ModelHandle, Upload


class Page:
    """One visitor's."""

    def __init__(self, service: CaptionService, language: Language) -> None:
        self.service, self.language, self.say = service, language, (say := translations(language))
        self.uploads: list[Upload] = []
        with ui.column().classes("w-full max-w-5xl mx-auto items-stretch"):
            with ui.row().classes("items-center justify-between"):
                ui.label(say["heading"]).classes("text-2xl font-medium")
                ui.link(say["other_language"], f"/?lang={'en' if language == 'zh' else 'zh'}")
            if service.model.note:
                ui.label(translate_note(service.model.note, language)).classes("p-2 bg-amber-100")
            self._form()
            self.results = ui.column().classes("items-stretch min-w-0 max-w-full")

    def _form(self) -> None:
        say = self.say
        with ui.element().classes("grid md:grid-cols-2 gap-4"):
            box = ui.column().classes("items-stretch gap-1")
            self.aspects = ui.textarea(say["aspects"], placeholder=say["aspects_hint"]).props("outlined stack-label")
        with box:
            ui.upload(
                label=say["drop"],
                multiple=True,
                auto_upload=True,
                max_total_size=self.service.limits.upload_bytes,
                max_files=MAX_FILES,
                on_multi_upload=self._take,
                on_rejected=lambda: self._complain(say["rejected"]),
            ).props("flat bordered no-thumbnails").classes("w-full grow")
            self.chosen = ui.label().classes("chosen font-medium")
        with ui.row().classes("items-center"):
            self.candidates = ui.select(list(range(1, MAX_CANDIDATES + 1)), label=say["candidates"], value=3).classes(
                "w-28"
            )
            self.max_length = ui.number(say["max_length"], min=1, precision=0).classes("w-36")
            self.banned = ui.input(say["banned"]).classes("grow")
            self.button = ui.button(say["write"], on_click=self._write)

    async def _take(self, event: events.MultiUploadEventArguments) -> None:
        """Each drop is one product, and replaces the last."""
        uploads: list[Upload] = []
        for file in event.files:
            uploads.append((file.name, TemporaryFile()))  # noqa: SIM115  (it goes with the page)
            async for chunk in file.iterate():
                uploads[-1][1].write(chunk)
        self.uploads = uploads
        event.sender.run_method("removeUploadedFiles")
        self.chosen.text = " · ".join(name for name, _ in uploads)

    def _complain(self, text: str) -> None:
        with self.results.clear():
            ui.label(text).classes("error p-2 bg-red-100")

    async def _write(self) -> None:
        if not self.uploads:
            return self._complain(self.say["need_media"])
        self.button.props("loading").disable()
        try:
            limit = None if self.max_length.value is None else int(self.max_length.value)
            wishes = Wishes(self.candidates.value, [self.banned.value or ""], limit)
            with self.service.queue_slot():
                request, result = await self.service.caption(self.uploads, self.aspects.value or "", wishes)
                found = await self.service.model.explain(request, result)
        except PoetError as error:
            return self._complain(str(error))
        finally:
            self.button.props(remove="loading").enable()
        with self.results.clear():
            if request.unread_media:
                ui.label(f"{self.say['unread']}: {' | '.join(request.unread_media)}").classes("unread p-2 bg-amber-100")
            for caption in result.captions:
                ui.label(caption).classes("candidate p-3 text-base rounded bg-slate-100")
            ui.html(render_view(found, self.language, whole_page=False), sanitize=False)  # the template escapes
        return None


def add_page(app: FastAPI, service: CaptionService) -> None:
    @ui.page("/")
    def page(request: Request, lang: str = "") -> None:
        Page(service, "zh" if (lang or request.headers.get("accept-language", "zh")).startswith("zh") else "en")

    ui.run_with(app, title="Poet", show_welcome_message=False, binding_refresh_interval=None, message_history_length=10)


def make_site(model: ModelHandle, limits: Limits) -> FastAPI:
    """Return the application that `poet serve` runs: the API and the page."""
    service = CaptionService(model, limits)
    app = make_app(service)
    add_page(app, service)
    return app
