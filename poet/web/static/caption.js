// <poet-caption> shows a caption with its doubted phrases marked, and the reasons below it.
//
//   view.caption = { caption, confidence, doubts: [{ text, reason }] };   // as the API gives it
//
// With the attribute `editable` it can be typed in, and sends "input". `view.text` is the present text.
// A doubt goes when its phrase is edited away. Set `view.doubts` to show others, without moving the cursor.

import { Component, fill, h } from "./dom.js";
import { escapeRegExp, percent, translateMessage, translator } from "./i18n.js";

const t = translator({
  label: ["Caption", "文案"],
  confidence: ["Confidence {share}", "置信度 {share}"],
  needsReview: ["Needs review", "需要人工核对"],
  noDoubts: ["No doubts", "没有疑点"],
  edited: ["Edited", "已修改"],
});

class CaptionView extends Component {
  #original = { caption: "", doubts: [] };
  #doubts = [];
  #checkedText = ""; // the text that the doubts are about
  #marked = h("p", { class: "text" });
  #input = h("textarea", { rows: 1, oninput: () => this.render() });
  #verdict = h("div", { class: "row" });
  #reasons = h("ul", { class: "doubts" });

  set caption(caption) {
    this.#original = caption;
    this.#input.value = caption.caption;
    this.doubts = caption.doubts ?? [];
  }

  get text() {
    return this.#input.value;
  }

  set text(text) {
    this.#input.value = text;
    this.render();
  }

  set doubts(doubts) {
    this.#doubts = doubts;
    this.#checkedText = this.text;
    this.render();
  }

  focus() {
    this.#input.focus();
  }

  /** Put the text on the clipboard, and return whether that worked. */
  async copy() {
    try {
      await navigator.clipboard.writeText(this.text);
      return true;
    } catch {
      this.#input.select(); // over plain HTTP, only localhost has navigator.clipboard
      return document.execCommand("copy");
    }
  }

  render() {
    if (!this.firstChild) {
      const isEditable = this.hasAttribute("editable");
      this.#marked.ariaHidden = isEditable;
      fill(this, h("div", { class: "sheet" }, this.#marked, isEditable && this.#input), this.#verdict, this.#reasons);
    }
    const doubts = this.#doubts.filter((doubt) => this.#stillHolds(doubt));
    const phrases = doubts.filter((doubt) => !this.#isAboutAll(doubt)).map((doubt) => doubt.text);
    this.#input.ariaLabel = t("label");
    fill(this.#marked, markPhrases(this.text, phrases));
    fill(this.#verdict, this.#badges(doubts));
    fill(this.#reasons, doubts.map((doubt) => this.#reason(doubt)));
  }

  #isAboutAll(doubt) {
    return !doubt.text || doubt.text === this.#checkedText || doubt.text === this.#original.caption;
  }

  /** A doubted phrase holds until it is taken out, and a missing keyword until it is put in. */
  #stillHolds(doubt) {
    if (this.#isAboutAll(doubt)) return true;
    const pattern = phrasePattern([doubt.text]);
    return pattern.test(this.text) === pattern.test(this.#checkedText);
  }

  #badges(doubts) {
    const { caption, confidence } = this.#original;
    const isEdited = this.text !== caption;
    const isRated = !isEdited && Number.isFinite(confidence); // the confidence is in the model's words only
    return [
      doubts.length > 0 && h("span", { class: "badge warning needs-review" }, t("needsReview")),
      doubts.length === 0 && isRated && h("span", { class: "badge good" }, t("noDoubts")),
      isEdited && h("span", { class: "badge edited" }, t("edited")),
      isRated && h("span", { class: "hint confidence" }, t("confidence", { share: percent(confidence) })),
    ];
  }

  #reason(doubt) {
    const phrase = !this.#isAboutAll(doubt) && h("b", {}, doubt.text);
    return h("li", { class: "doubt" }, phrase, translateMessage(doubt.reason));
  }
}

/** Return a text as strings, and a <mark> for each of the phrases in it. */
function markPhrases(text, phrases) {
  if (phrases.length === 0) return [text];
  return text.split(phrasePattern(phrases)).map((piece, index) => (index % 2 ? h("mark", {}, piece) : piece));
}

/** Latin words match whole, so that a doubt about "red" does not mark the end of "flared". */
function phrasePattern(phrases) {
  const longestFirst = [...phrases].sort((a, b) => b.length - a.length);
  const wordEdge = "(?:(?<![a-z])|(?![a-z]))";
  return new RegExp(`${wordEdge}(${longestFirst.map(escapeRegExp).join("|")})${wordEdge}`, "i");
}

customElements.define("poet-caption", CaptionView);
