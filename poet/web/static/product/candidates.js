// <poet-candidates> shows a reply of POST /captions: each candidate to edit, to copy and to have explained.

import "../caption.js";
import { Component, fill, h } from "../dom.js";
import "../explanation.js";
import { translateFileError, translator } from "../i18n.js";

const COPIED_MILLISECONDS = 2000;

const t = translator({
  emptyTitle: ["Your captions will appear here", "文案会显示在这里"],
  emptyHint: [
    "Add the product's video or photos and its aspects, then press Write.",
    "添加商品的视频或图片，填写商品属性，然后点“生成”。",
  ],
  candidate: ["Candidate {number}", "候选 {number}"],
  copy: ["Copy", "复制"],
  copied: ["Copied", "已复制"],
  notCopied: ["Could not copy", "复制失败"],
  why: ["Why this caption", "文案依据"],
  beforeEdits: ["This explains the caption as it was before your edits.", "这里解释的是修改之前的文案。"],
  unread: ["{name} was not read: {reason}", "未读取 {name}：{reason}"],
});

class Candidate extends Component {
  caption = h("poet-caption", { editable: true, oninput: () => this.render() });
  #title = h("h2");
  #copy = h("button", { type: "button", class: "quiet push", "aria-live": "polite", onclick: () => this.#onCopy() });
  #copyPhrase = "copy";
  #summary = h("summary");
  #beforeEdits = h("p", { class: "notice" });
  #position;
  #original;

  show(reply, position, text) {
    this.#position = position;
    this.#original = reply.captions[position].caption;
    this.caption.caption = reply.captions[position];
    this.caption.text = text ?? this.#original;

    const explanation = h("poet-explanation");
    explanation.show(reply.explanation, position);
    const why = h("details", { class: "why", name: "why" }, this.#summary, this.#beforeEdits, explanation);
    return fill(this, h("div", { class: "row" }, this.#title, this.#copy), this.caption, why);
  }

  get isEdited() {
    return this.caption.text !== this.#original;
  }

  render() {
    this.#title.textContent = t("candidate", { number: this.#position + 1 });
    this.#copy.textContent = t(this.#copyPhrase);
    this.#summary.textContent = t("why");
    this.#beforeEdits.textContent = this.isEdited ? t("beforeEdits") : "";
  }

  async #onCopy() {
    this.#copyPhrase = (await this.caption.copy()) ? "copied" : "notCopied";
    this.render();
    setTimeout(() => {
      this.#copyPhrase = "copy";
      this.render();
    }, COPIED_MILLISECONDS);
  }
}

class Candidates extends Component {
  reply = null;
  #notices = h("div", { class: "field" });
  #cards = [];

  /** Show a reply, or none. `texts` are the captions as the user left them. */
  show(reply, texts = []) {
    this.reply = reply;
    const card = (position) => h("poet-candidate", { class: "card stack candidate" }).show(reply, position, texts[position]);
    this.#cards = reply ? [...reply.captions.keys()].map(card) : [];
    fill(this, this.#notices, this.#cards);
    this.render();
  }

  get texts() {
    return this.#cards.map((card) => card.caption.text);
  }

  get isEdited() {
    return this.#cards.some((card) => card.isEdited);
  }

  render() {
    const empty = h("div", { class: "empty" }, h("h2", {}, t("emptyTitle")), h("p", { class: "hint" }, t("emptyHint")));
    const unread = (message) => h("p", { class: "notice warning unread" }, t("unread", translateFileError(message)));
    fill(this.#notices, this.reply ? this.reply.unread_media.map(unread) : empty);
    this.#notices.hidden = !this.#notices.firstChild;
  }
}

customElements.define("poet-candidate", Candidate);
customElements.define("poet-candidates", Candidates);
