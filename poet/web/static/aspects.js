// <poet-aspects> takes aspects as free text, and shows below it how the server reads them.
//
//   editor.value = "colour:red\nfit:slim";
//   const aspects = await editor.parse();   // [{ key, value }]; as JSON, any API's `aspects` takes this list
//
// Typing sends "input". Enter sends "enter", and Shift+Enter starts a new line.

import { request, retrying } from "./client.js";
import { Component, emit, fill, h } from "./dom.js";
import { translator } from "./i18n.js";

const PAUSE_MILLISECONDS = 200;
const IME_KEY_CODE = 229; // Safari's only sign that Enter picked a Chinese word

const t = translator({
  label: ["Aspects", "商品属性"],
  example: ["colour:red  material:linen  fit:slim", "颜色:红色 材质:雪纺 风格:通勤"],
  parsed: ["Aspects as Poet reads them", "识别出的属性"],
});

/** Return a list that shows aspects, each a { key, value }. */
export function aspectChips(aspects) {
  const chip = ({ key, value }) => h("li", { class: "chip" }, key ? h("span", { class: "key" }, key) : null, value);
  return h("ul", { class: "chips", "aria-label": t("parsed") }, aspects.map(chip));
}

class AspectsEditor extends Component {
  #label = h("span");
  #input = h("textarea", {
    rows: 3,
    enterkeyhint: "go",
    autocapitalize: "off",
    oninput: () => this.#parseSoon(),
    onkeydown: (event) => this.#onKey(event),
  });
  #preview = h("div");
  #aspects = [];
  #error;
  #timer;

  get value() {
    return this.#input.value;
  }

  set value(text) {
    this.#input.value = text;
    this.#show([]);
    this.#parseSoon(0);
  }

  focus() {
    this.#input.focus();
  }

  /** Return the aspects in the present text, or throw a RequestError. */
  async parse() {
    const text = this.value;
    try {
      const aspects = text.trim() ? await request("/aspects", { json: { text } }) : [];
      if (text === this.value) this.#show(aspects);
      return aspects;
    } catch (error) {
      if (text === this.value) this.#show([], error.isTemporary ? null : error);
      throw error;
    }
  }

  render() {
    if (!this.firstChild) fill(this, h("label", { class: "field" }, this.#label, this.#input), this.#preview);
    this.#label.textContent = t("label");
    this.#input.placeholder = t("example");
    const error = this.#error && h("p", { class: "notice danger", role: "alert" }, this.#error.text);
    fill(this.#preview, error ?? aspectChips(this.#aspects));
  }

  #show(aspects, error) {
    this.#aspects = aspects;
    this.#error = error;
    this.render();
  }

  #parseSoon(delay = PAUSE_MILLISECONDS) {
    clearTimeout(this.#timer);
    const timer = setTimeout(() => {
      const parseUnlessOutdated = () => timer === this.#timer && this.parse();
      retrying(parseUnlessOutdated).catch(() => {}); // `parse` has shown the error
    }, delay);
    this.#timer = timer;
  }

  #onKey(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === IME_KEY_CODE) return;
    event.preventDefault();
    emit(this, "enter");
  }
}

customElements.define("poet-aspects", AspectsEditor);
