// The product in view: its media, aspects, draft, candidates and history.

import { aspectChips } from "../aspects.js";
import "../caption.js";
import { request, serverUrl } from "../client.js";
import { fill, h } from "../dom.js";
import { language, percent, translateMessage } from "../i18n.js";
import "../media.js";
import { t } from "./phrases.js";

const PAUSE_MILLISECONDS = 250;
const TITLE_KEYS = ["title", "name", "标题", "商品标题", "商品名称", "品名"];
const TONES = { accepted: "good", edited: "good", rejected: "danger" };

const $ = (id) => document.getElementById(id);

export function titleOf(product) {
  return product.aspects.find(([key]) => TITLE_KEYS.includes(key.toLowerCase()))?.[1];
}

export function toneOf(product) {
  return TONES[product.status] ?? "";
}

/** Return a product's files as <poet-media> takes them. */
export function mediaOf(queue, product) {
  return product.media.map(({ name, kind }, number) => {
    // The browser keeps these files for a while, and the stamp tells it when they are others.
    const file = serverUrl(queue.path("products", product.key, "media", number));
    const address = (route) => `${file}/${route}?v=${product.stamp}`;
    const poster = address("picture");
    return kind === "video" ? { name, kind, poster, url: address("video") } : { name, kind, url: poster };
  });
}

export class ProductView {
  #queue;
  #product;
  #candidate; // the caption that the text started from
  #objections = [];
  #timer;
  #preloaded = [];

  constructor(queue) {
    this.#queue = queue;
    $("draft").addEventListener("input", () => this.#onEdit());
    $("revert").addEventListener("click", () => this.#revert());
    $("use-present").addEventListener("click", () => this.#replaceText(this.#candidate, this.#product.present));
    $("history").addEventListener("toggle", () => this.#loadHistory());
    $("correct").addEventListener("click", () => this.correctAspects());
    $("cancel-rewrite").addEventListener("click", () => this.leaveField());
  }

  /** The present text, and the model's draft behind it. */
  get texts() {
    return { text: $("draft").text.trim(), draft: this.#candidate.caption };
  }

  render() {
    const product = this.#queue.current;
    $("product").hidden = !product;
    if (product !== this.#product) this.#open(product);
    if (!product) return;

    const title = titleOf(product);
    fill($("product-title"), title ?? product.id, title && h("span", { class: "hint" }, product.id));
    $("status").hidden = product.status === "pending";
    $("status").className = `badge ${toneOf(product)}`;
    $("status").textContent = byReviewer(t(product.status), product.reviewer);
    $("previous").disabled = !this.#queue.neighbour(-1);
    $("next").disabled = !this.#queue.neighbour();
    $("present").textContent = product.present || t("noPresent");
    $("use-present").hidden = !product.present;
    $("present").classList.toggle("hint", !product.present);
    fill($("chips"), aspectChips(product.aspects.map(([key, value]) => ({ key, value }))));
    fill($("faults"), faultsOf(product).map((fault) => h("p", { class: "notice warning" }, fault)));
    this.#preload();
  }

  renderLanguage() {
    if (!this.#product) return;
    this.#showDoubts();
    this.#loadHistory();
  }

  edit() {
    $("draft").focus();
  }

  pick(index) {
    const candidate = this.#product?.captions[index];
    if (candidate) this.#replaceText(candidate, candidate.caption);
  }

  correctAspects() {
    $("aspects").value = this.#product.aspects.map(([key, value]) => (key ? `${key}:${value}` : value)).join("\n");
    this.#showAspectsForm(true);
    $("aspects").focus();
    $("aspects-card").scrollIntoView({ block: "start" });
  }

  /** Return the editor's aspects. Lines that were left alone stay as they were, however the editor would read them. */
  async correctedAspects() {
    const listed = new Map(this.#product.aspects.map((pair) => [pair.filter(Boolean).join(":"), pair]));
    const readLine = async (text) => {
      if (listed.has(text)) return [listed.get(text)];
      return (await request("/aspects", { json: { text } })).map(({ key, value }) => [key, value]);
    };
    return (await Promise.all($("aspects").value.split("\n").map(readLine))).flat();
  }

  leaveField() {
    this.#showAspectsForm(false);
    $("product").focus({ preventScroll: true });
  }

  #open(product) {
    const isAnother = product?.key !== this.#product?.key;
    this.#product = product;
    if (!product) return;
    if (isAnother) {
      $("media").items = mediaOf(this.#queue, product);
      $("scroller").scrollTop = 0;
    }
    $("media-card").hidden = product.media.length === 0;
    const hadFocus = $("product").contains(document.activeElement);
    if (hadFocus) this.leaveField();
    else this.#showAspectsForm(false);

    const edit = this.#queue.edits.get(product.key);
    const written = (text) => product.captions.find((candidate) => candidate.caption === text);
    const candidate = written(edit) ?? written(product.draft) ?? { caption: product.draft, doubts: [] };
    this.#start(candidate, edit ?? (product.text || candidate.caption));
    this.#checkSoon(0);
    this.#loadHistory();
  }

  #start(candidate, text) {
    this.#candidate = candidate;
    this.#objections = [];
    $("draft").caption = candidate;
    $("draft").text = text;
    $("revert").hidden = this.#queue.edits.get(this.#product.key) === null;

    const hadFocus = $("candidates").contains(document.activeElement);
    const buttons = this.#product.captions.map((other, index) =>
      h(
        "button",
        { "aria-pressed": String(other === candidate), onclick: () => this.pick(index) },
        h("kbd", {}, `${(index + 1) % 10}`),
        h("span", {}, other.caption),
        h("span", { class: "hint" }, percent(other.confidence)),
      ),
    );
    const own = this.#queue.putAside.get(this.#product.key);
    const restore = () => this.#replaceText(candidate, own);
    const ownButton = own && h("button", { onclick: restore }, h("kbd", {}, "✎"), h("span", {}, own));
    fill($("candidates"), buttons.length > 1 && buttons, ownButton);
    if (hadFocus) $("candidates").querySelector("[aria-pressed=true]")?.focus();
  }

  /** Typed words are put aside among the candidates, so that a slip of the finger does not lose them. */
  #replaceText(candidate, text) {
    const { text: typed, draft } = this.texts;
    if (![draft, text, ""].includes(typed)) this.#queue.putAside.set(this.#product.key, typed);
    this.#start(candidate, text);
    this.#onEdit();
  }

  #onEdit() {
    const { key, text, draft } = this.#product;
    const isEdited = $("draft").text !== (text || draft);
    if (isEdited) this.#queue.edits.set(key, $("draft").text);
    else this.#queue.edits.delete(key);
    $("revert").hidden = !isEdited;
    this.#checkSoon(PAUSE_MILLISECONDS);
  }

  #revert() {
    this.#queue.edits.delete(this.#product.key);
    this.#open(this.#product);
  }

  #checkSoon(delay) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(async () => {
      const product = this.#product;
      if (!product) return;
      const { text, draft } = this.texts;
      const check = () => request(this.#queue.path("products", product.key, "check"), { json: { text } });
      const objections = text === draft ? [] : await check().catch(() => []); // the guard never holds anyone up
      if (product !== this.#product || text !== this.texts.text) return;
      this.#objections = objections;
      this.#showDoubts();
    }, delay);
  }

  /** The model's doubts hold while their words are there. The guard's objections are added to them. */
  #showDoubts() {
    const { text, draft } = this.texts;
    const stillHolds = (doubt) => text === draft || doubt.text === draft || text.includes(doubt.text);
    const doubts = this.#candidate.doubts.filter(stillHolds);
    const objections = this.#objections.map((objection) => ({ text: objection.text, reason: t(objection.kind) }));
    $("draft").doubts = [...objections, ...doubts];
  }

  #showAspectsForm(isShown) {
    $("aspects-form").hidden = !isShown;
    $("aspects-shown").hidden = isShown;
  }

  async #loadHistory() {
    const product = this.#product;
    fill($("events"));
    if (!$("history").open || !product) return;
    await this.#queue.outbox.flush();
    const events = await request(this.#queue.path("products", product.key, "history")).catch((error) => error);
    if (product !== this.#product) return;
    const note = events instanceof Error ? events.text : events.length === 0 && t("noHistory");
    fill($("events"), note ? h("li", { class: "hint" }, note) : events.map(historyEntry));
  }

  /** Have the browser fetch the next product's first picture, which for a video is its poster. */
  #preload() {
    const next = this.#queue.neighbour();
    const [first] = next ? mediaOf(this.#queue, next) : [];
    const src = first?.poster ?? first?.url;
    if (src && src !== this.#preloaded[0]?.src) this.#preloaded = [h("img", { src }), this.#preloaded[0]];
  }
}

function byReviewer(status, name) {
  return name ? `${status} · ${name}` : status;
}

function faultsOf({ error, unread_media, dead_links }) {
  const unread = [...dead_links, ...unread_media];
  return [
    error && t("failed", { reason: translateMessage(error) }),
    unread.length > 0 && t("unread", { files: translateMessage(unread.join("; ")) }),
  ].filter(Boolean);
}

function historyEntry({ action, status, reviewer, at, text }) {
  const what = t({ undo: "undone", rewrite: "rewritten" }[action] ?? status);
  const when = new Date(1000 * at).toLocaleString(language, { dateStyle: "medium", timeStyle: "short" });
  return h("li", {}, h("b", {}, byReviewer(what, reviewer)), h("span", { class: "hint" }, when), h("p", {}, text));
}
