"""The page: drop in a video, edit its aspects, read the candidates and see why."""

import asyncio
from tempfile import TemporaryFile

from fastapi import FastAPI, Request
from nicegui import events, ui

from poet.errors import PoetError
from poet.explaining.phrasebook import phrasebook
from poet.explaining.trace import trace
from poet.explaining.view import render_view
from poet.serving.desk import Desk, Upload
from poet.serving.limits import MAX_FILES
from poet.settings import Language
from poet.text.rules import MAX_CANDIDATES, Wishes


class Page:
    """One visitor's."""

    def __init__(self, desk: Desk, language: Language) -> None:
        self.desk, self.language, self.say = desk, language, (say := phrasebook(language))
        self.uploads: list[Upload] = []
        with ui.column().classes("w-full max-w-5xl mx-auto items-stretch"):
            with ui.row().classes("items-center justify-between"):
                ui.label(say["heading"]).classes("text-2xl font-medium")
                ui.link(say["other_language"], f"/?lang={'en' if language == 'zh' else 'zh'}")
            if desk.captioner.card.synthetic:
                ui.label(say["synthetic"]).classes("p-2 bg-amber-100")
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
                max_total_size=self.desk.limits.upload_bytes,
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
            with self.desk.place_in_queue():
                order, answer = await self.desk.describe(self.uploads, self.aspects.value or "", wishes)
                found = await asyncio.wrap_future(
                    self.desk.model_thread.submit(trace, self.desk.captioner, order, answer)
                )
        except PoetError as error:
            return self._complain(str(error))
        finally:
            self.button.props(remove="loading").enable()
        with self.results.clear():
            if order.unread_media:
                ui.label(f"{self.say['unread']}: {' | '.join(order.unread_media)}").classes("unread p-2 bg-amber-100")
            for caption in answer.captions:
                ui.label(caption).classes("candidate p-3 text-base rounded bg-slate-100")
            ui.html(render_view(found, self.language, whole_page=False), sanitize=False)  # the template escapes
        return None


def add_page(app: FastAPI, desk: Desk) -> None:
    @ui.page("/")
    def page(request: Request, lang: str = "") -> None:
        Page(desk, "zh" if (lang or request.headers.get("accept-language", "zh")).startswith("zh") else "en")

    ui.run_with(app, title="Poet", show_welcome_message=False, binding_refresh_interval=None, message_history_length=10)
