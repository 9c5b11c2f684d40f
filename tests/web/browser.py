"""An application in this process, and Chromium to look at it."""

import shutil
import socket
import threading
from contextlib import contextmanager

import uvicorn

SIZES = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True},
}
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
PATIENCE_MILLISECONDS = 30_000

# Returns each visible text whose contrast is below WCAG AA's 4.5, and each field whose border is below its 3.
_LOW_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const isClear = (colour) => channels(colour)[3] === 0;
  const luminance = (colour) => {
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = channels(colour).map((value) => linear(value / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const background = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return isClear(colour) ? background(element.parentElement) : colour;
  };
  const faults = [];
  const check = (element, colour, least) => {
    const [dark, light] = [luminance(colour), luminance(background(element))].sort((a, b) => a - b);
    const ratio = (light + 0.05) / (dark + 0.05);
    if (ratio < least) faults.push(`${element.outerHTML.slice(0, 80)}: ${ratio.toFixed(2)}`);
  };
  for (const element of document.querySelectorAll("body *")) {
    if (!element.checkVisibility({ opacityProperty: true }) || element.disabled) continue;
    const style = getComputedStyle(element);
    const isField = element.matches("input, textarea, select");
    const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    // A caption's marked copy is clear, and lies under the text of its field.
    const colour = isClear(style.color) ? getComputedStyle(document.body).color : style.color;
    if (hasText || isField) check(element, colour, 4.5);
    if (isField) check(element, style.borderTopColor, 3);
    if (element.placeholder) check(element, getComputedStyle(element, "::placeholder").color, 4.5);
  }
  return faults;
}"""


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS)


@contextmanager
def hosted(app):
    """Yield the address of an application, which runs on a thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


class LocalModel:
    """A `ModelHandle` without Ray, which remembers the requests that it gets."""

    version = "local"

    def __init__(self, captioner):
        self.captioner = captioner
        self.requests = []

    async def caption(self, request):
        self.requests.append(request)
        return self.captioner.caption_batch([request])[0]

    async def explain(self, request, result):
        return self.captioner.explain(request, result)


def low_contrast(page):
    """Return what fails WCAG AA, in the light theme and in the dark one."""
    faults = []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        faults += page.evaluate(_LOW_CONTRAST)
    return faults


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]
