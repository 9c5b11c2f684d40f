"""A model behind a server that speaks OpenAI's chat protocol. This is the only file that sees the key."""

import os
import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from PIL import Image
from pydantic import Field, ValidationError

from poet.errors import PoetError
from poet.settings import Count, Positive, Section, describe_errors
from poet.utils.cache import user_cache
from poet.utils.files import digest, read_json, write_json
from poet.utils.markup import jpeg_uri

URL_VARIABLE = "OPENAI_BASE_URL"
KEY_VARIABLE = "OPENAI_API_KEY"
NO_KEY = "none"  # the client insists on one, which a local server ignores
MIN_SECRET_LENGTH = 12  # a shorter key may be a placeholder, and so an everyday word that a description has too
CACHE_FORMAT = 1
MAX_STYLE_LENGTH = 4000
MAX_QUOTED_LENGTH = 300
PROBE_PICTURE_SIZE = (64, 64)

_THINKING = re.compile(r".*</think>|\s*<think>.*", re.DOTALL)  # the template may have opened it, or the limit cut it
_APOLOGY = re.compile(r"(I['’]m |I am )?[Ss]orry[,.]|I (can['’]t|cannot|am unable) |As an AI|很?抱歉|对不起|我无法")

Message = dict[str, Any]


class ChatSettings(Section):
    """What may follow `openai:NAME`, in an entry under `models` or after commas."""

    frames: int = Field(default=3, ge=0, le=32)
    examples: int = Field(default=3, ge=0, le=32)
    style: str = Field(default="", max_length=MAX_STYLE_LENGTH)
    attempts: int = Field(default=3, ge=1, le=10)  # drafts of one caption, before the guard cuts
    max_tokens: Count | None = 512
    temperature: float | None = Field(default=0, ge=0, le=2)
    concurrency: int = Field(default=4, ge=1, le=32)
    retries: int = Field(default=4, ge=0, le=20)
    timeout: Positive = 120  # seconds

    @classmethod
    def checked(cls, values: Mapping[str, Any], place: str) -> Self:
        """Return the settings, or raise a PoetError that says in which place a wrong one was written."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise PoetError(describe_errors(error, place)) from None


class Reply(NamedTuple):
    text: str
    is_cut: bool  # by the limit on tokens


class NoReply(PoetError):
    """One request was refused or failed, and the server answers others."""


class ChatServerError(PoetError):
    """The server answers no request, so there is no use in going on."""


class ChatModel:
    """Asks the model of this name at OPENAI_BASE_URL, and keeps its replies on disk. Threads may share it."""

    def __init__(self, name: str, settings: ChatSettings) -> None:
        url = server_url()
        try:
            import openai
        except ImportError:
            raise PoetError("a chat server needs an extra; in a clone of Poet, run: pip install '.[openai]'") from None

        self.name = name
        self._key = _api_key()
        self._client = openai.OpenAI(
            base_url=url,
            api_key=self._key or NO_KEY,
            max_retries=settings.retries,
            timeout=settings.timeout,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),  # to an address that nobody named
        )
        self._decoding: dict[str, Any] = settings.model_dump(include={"max_tokens", "temperature"}, exclude_none=True)
        self._identity = digest(CACHE_FORMAT, url, name, self._decoding)
        self._cache = user_cache() / "chat"
        self._usage = Counter[str]()
        self._lock = threading.Lock()

    def reply(self, messages: Sequence[Message]) -> Reply:
        """Return the model's next turn. Raises NoReply if only this request fails, and else ChatServerError."""
        entry = self._cache / f"{digest(self._identity, messages)}.json"
        with suppress(OSError, ValueError, TypeError):  # a damaged entry is asked for again
            cached = Reply(**read_json(entry))
            self._count(cached=1)
            return cached

        try:
            choice = self._complete(self._client, messages)
        except NoReply:
            self._require_working_server(with_picture=any(map(_has_pictures, messages)))
            raise
        reply = self._read(choice)
        with suppress(OSError):  # a service's home may be read-only
            write_json(entry, reply._asdict())
        return reply

    def take_usage(self) -> str:
        """Return a line on the tokens used since the last call, or "" if nothing was asked."""
        with self._lock:
            usage, self._usage = self._usage, Counter()
        if not usage:
            return ""
        unknown = f" (without a count of tokens: {usage['uncounted']:,})" if usage["uncounted"] else ""
        return (
            f"{self.name} used {usage['prompt']:,} prompt tokens and {usage['completion']:,} completion tokens. "
            f"Replies from the server: {usage['replies']:,}{unknown}; from the cache: {usage['cached']:,}."
        )

    def _complete(self, client: Any, messages: Sequence[Message]) -> Any:
        """Return the completion's first choice. Any failure becomes a NoReply, since the client's may hold the key."""
        import openai

        try:
            completion = client.chat.completions.create(model=self.name, messages=messages, **self._decoding)
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            # The body is never quoted: it may hold a part of the key, which no search would find.
            advice = f"check {KEY_VARIABLE}" if self._key else f"set {KEY_VARIABLE}"
            raise NoReply(f"the server denies access (HTTP {error.status_code}); {advice}") from None
        except openai.APIStatusError as error:
            said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            raise NoReply(f"the server answers HTTP {error.status_code}: {self._quote(said or '')}") from None
        except openai.APITimeoutError:
            raise NoReply("the server does not answer in time; if it is only slow, raise `timeout`") from None
        except openai.APIConnectionError:
            raise NoReply(f"the server cannot be reached; check that it runs, and {URL_VARIABLE}") from None
        except ValueError:  # broken JSON
            completion = None

        choices = getattr(completion, "choices", None)
        if not choices or not getattr(choices[0], "message", None):
            raise NoReply(f"the server's answer is no chat completion; {URL_VARIABLE} mostly ends in /v1")
        if usage := completion.usage:
            self._count(replies=1, prompt=usage.prompt_tokens or 0, completion=usage.completion_tokens or 0)
        else:
            self._count(replies=1, uncounted=1)
        return choices[0]

    def _read(self, choice: Any) -> Reply:
        """Return a choice's text without the model's reasoning. Raises NoReply if that is a refusal, or nothing."""
        content = choice.message.content
        text = _THINKING.sub("", content, count=1).strip() if isinstance(content, str) else ""
        if choice.message.refusal or choice.finish_reason == "content_filter" or _APOLOGY.match(text):
            raise NoReply(f"the model refused: {self._quote(choice.message.refusal or text or 'content filter')}")
        if len(self._key) >= MIN_SECRET_LENGTH and self._key in text:
            raise NoReply(f"the server answers: {self._quote(text)}")
        is_cut = choice.finish_reason == "length"
        if not text:
            raise NoReply("the model wrote nothing" + ("; raise `max_tokens`" if is_cut else ""))
        return Reply(text, is_cut)

    def _require_working_server(self, with_picture: bool) -> None:
        """Raise ChatServerError if a harmless request fails too. No status code tells reliably whose fault one is."""
        client = self._client.with_options(max_retries=0)
        url = self._client.base_url
        place = f"{self.name} at {url.scheme}://{url.netloc.decode()}"  # without any password
        try:
            self._complete(client, [user_message("Say OK.")])
        except NoReply as error:
            raise ChatServerError(f"{place}: {error}") from None
        if not with_picture:
            return
        try:
            self._complete(client, [user_message("Say OK.", [Image.new("RGB", PROBE_PICTURE_SIZE)])])
        except NoReply as error:
            advice = f"to send none, name it openai:{self.name},frames=0 or give its entry `frames: 0`"
            raise ChatServerError(f"{place} takes no pictures; {advice} ({error})") from None

    def _quote(self, said: object) -> str:
        """Return a server's words as one short line, without the key."""
        text = str(said).replace(self._key, "[key]") if self._key else str(said)
        return " ".join(text.split())[:MAX_QUOTED_LENGTH]

    def _count(self, **amounts: int) -> None:
        with self._lock:
            self._usage.update(amounts)


def server_url() -> str:
    """Return the server's address. Raises PoetError without one, since the client would then choose a host itself."""
    url = os.environ.get(URL_VARIABLE, "").strip()
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    raise PoetError(f"set {URL_VARIABLE} to the chat server's address, such as http://127.0.0.1:8080/v1")


def user_message(text: str, pictures: Sequence[Image.Image] = ()) -> Message:
    """Return a user's turn. Without pictures its content is a bare string, which every server takes."""
    if not pictures:
        return {"role": "user", "content": text}
    shown = [{"type": "image_url", "image_url": {"url": jpeg_uri(picture)}} for picture in pictures]
    return {"role": "user", "content": [*shown, {"type": "text", "text": text}]}


def assistant_message(text: str) -> Message:
    return {"role": "assistant", "content": text}


def _has_pictures(message: Message) -> bool:
    return not isinstance(message["content"], str)


def _api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):  # the HTTP library's own error would quote it
        raise PoetError(f"{KEY_VARIABLE} holds a line break or another character that no key has")
    return key
