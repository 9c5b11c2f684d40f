"""The web components that Poet's pages share, and the routes that they call.

The components are plain ES modules in `static/`, each documented at its top:

    base.css         design tokens, controls and layout
    dom.js           `h`, which builds elements, and `Component`
    i18n.js          Chinese and English, and <poet-language>
    client.js        `request`, `retrying` and `RequestError`
    media.js         <poet-media>, a video or photos
    aspects.js       <poet-aspects>, the aspects editor
    caption.js       <poet-caption>, a caption with its doubts
    explanation.js   <poet-explanation>, what lies behind each word; it needs explanation.css

A page is an HTML file beside them. It can hold no inline script or style, and its scripts cannot use `innerHTML`.
"""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles

from poet.errors import PoetError
from poet.web.messages import messages_module
from poet.web.middleware import SecurityHeadersMiddleware
from poet.web.service import MAX_TEXT, TOO_MUCH_TEXT
from poet.web.typed_aspects import parse_typed_aspects

STATIC = Path(__file__).with_name("static")


def mount_components(app: FastAPI, page: str, aspect_keys: Callable[[], Collection[str]] = tuple) -> None:
    """Serve the components at /static, and a page at /. Every reply of the application gets the security headers.

    `page` is a path within `static/`. `aspect_keys` gives the shop's keys, so that one of several words stays whole.
    """

    @app.get("/", include_in_schema=False)
    async def index() -> FileResponse:
        return FileResponse(STATIC / page)

    @app.get("/static/messages.js", include_in_schema=False)
    async def messages() -> Response:
        return Response(messages_module(), media_type="text/javascript")

    @app.post("/aspects", include_in_schema=False)
    def aspects(text: Annotated[str, Body(embed=True)]) -> list[dict[str, str]]:
        if len(text) > MAX_TEXT:
            raise PoetError(TOO_MUCH_TEXT.format(f"{MAX_TEXT:,}"))
        return [aspect._asdict() for aspect in parse_typed_aspects(text, aspect_keys())]

    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(SecurityHeadersMiddleware)
