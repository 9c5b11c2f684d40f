"""The page: drop in a video, edit its aspects, read the candidates and see why."""

from tempfile import TemporaryFile

from fastapi import FastAPI, Request
from nicegui import events, ui

from poet.errors import PoetError
from poet.guard.constraints import MAX_CANDIDATES, Wishes
from poet.inference.captioner import CaptionRequest, CaptionResult
from poet.inference.explanation import Explanation
from poet.inference.view import render_caption, render_view, translate_note, translations
from poet.settings import Language
from poet.web.service import MAX_FILES, CaptionService, Upload

DEFAULT_CANDIDATES = 3


def add_page(app: FastAPI, service: CaptionService) -> None:
    """Serve the page at /, in the language of ?lang= or else of the browser."""

    @ui.page("/")
    def page(request: Request, lang: str = "") -> None:
        wanted = lang or request.headers.get("accept-language", "zh")
        Page(service, "zh" if wanted.startswith("zh") else "en")

    ui.run_with(app, title="Poet", show_welcome_message=False, binding_refresh_interval=None, message_history_length=10)


class Page:
    """One visitor's form and results."""

    def __init__(self, service: CaptionService, language: Language) -> None:
        self.service = service
        self.language = language
        self.text = translations(language)
        self.uploads: list[Upload] = []
        with ui.column().classes("w-full max-w-5xl mx-auto items-stretch"):
            self._add_heading()
            self._add_product_fields()
            self._add_option_fields()
            self.results = ui.column().classes("items-stretch min-w-0 max-w-full")

    def _add_heading(self) -> None:
        other_language = "en" if self.language == "zh" else "zh"
        with ui.row().classes("items-center justify-between"):
            ui.label(self.text["heading"]).classes("text-2xl font-medium")
            ui.link(self.text["other_language"], f"/?lang={other_language}")
        if note := self.service.model.note:
            ui.label(translate_note(note, self.language)).classes("note p-2 bg-amber-100")

    def _add_product_fields(self) -> None:
        with ui.element().classes("grid md:grid-cols-2 gap-4"):
            with ui.column().classes("items-stretch gap-1"):
                upload = ui.upload(
                    label=self.text["drop"],
                    multiple=True,
                    auto_upload=True,
                    max_total_size=self.service.limits.upload_bytes,
                    max_files=MAX_FILES,
                    on_multi_upload=self._receive_files,
                    on_rejected=lambda: self._show_error(self.text["rejected"]),
                )
                upload.props("flat bordered no-thumbnails").classes("w-full grow")
                self.file_names = ui.label().classes("chosen font-medium")
            self.aspects = ui.textarea(self.text["aspects"], placeholder=self.text["aspects_hint"])
            self.aspects.props("outlined stack-label")

    def _add_option_fields(self) -> None:
        counts = list(range(1, MAX_CANDIDATES + 1))
        with ui.row().classes("items-center"):
            self.candidates = ui.select(counts, label=self.text["candidates"], value=DEFAULT_CANDIDATES).classes("w-28")
            self.max_length = ui.number(self.text["max_length"], min=1, precision=0).classes("w-36")
            self.banned = ui.input(self.text["banned"]).classes("grow")
            self.button = ui.button(self.text["write"], on_click=self._write)

    async def _receive_files(self, event: events.MultiUploadEventArguments) -> None:
        """Each drop is one product, and replaces the last."""
        uploads: list[Upload] = []
        for file in event.files:
            copy = TemporaryFile()  # noqa: SIM115  (it lives as long as the page)
            async for chunk in file.iterate():
                copy.write(chunk)
            uploads.append((file.name, copy))
        self.uploads = uploads
        event.sender.run_method("removeUploadedFiles")
        self.file_names.text = " · ".join(name for name, _ in uploads)

    async def _write(self) -> None:
        if not (self.uploads or self.aspects.value):
            self._show_error(self.text["need_media"])
            return
        self.button.props("loading").disable()
        try:
            with self.service.queue_slot():
                request, result = await self.service.caption(self.uploads, self.aspects.value or "", self._wishes())
                explanation = await self.service.model.explain(request, result)
            self._show_result(request, result, explanation)
        except PoetError as error:
            self._show_error(str(error))
        finally:
            self.button.props(remove="loading").enable()

    def _wishes(self) -> Wishes:
        max_length = None if self.max_length.value is None else int(self.max_length.value)
        return Wishes(self.candidates.value, banned=[self.banned.value or ""], max_length=max_length)

    def _show_result(self, request: CaptionRequest, result: CaptionResult, explanation: Explanation) -> None:
        with self.results.clear():
            if request.unread_media:
                unread = " | ".join(request.unread_media)
                ui.label(f"{self.text['unread']}: {unread}").classes("unread p-2 bg-amber-100")
            # The templates escape what they show.
            for caption in result.checked:
                ui.html(render_caption(caption, self.language), sanitize=False).classes("candidate")
            ui.html(render_view(explanation, result.checked[0], self.language, whole_page=False), sanitize=False)

    def _show_error(self, text: str) -> None:
        with self.results.clear():
            ui.label(text).classes("error p-2 bg-red-100")
