// <poet-explanation> shows what lies behind one candidate. Tapping a word shows its frames, region and aspects.
//
//   element.show(view, 0);   // an ExplanationView of poet/inference/view.py, and the candidate's position
//
// The attribute `technical` adds the scores of a model that filters aspects, as in the paper's Figure 3.

import { Component, fill, h } from "./dom.js";
import { percent, translator } from "./i18n.js";

const FRAMES_SHOWN = 3;
const ASPECTS_SHOWN = 3;
const LEAST_SHARE = 0.01;
const DARKEST = 200; // the opacity, out of 255, over a place that a word ignored

const t = translator({
  tapAWord: ["Tap an underlined word to see what lies behind it.", "点一个带下划线的词，看看它的依据。"],
  behind: ["Behind “{text}”", "“{text}”的依据"],
  quotes: ["It repeats an aspect", "与商品属性一致"],
  lookedAt: ["Frames it drew on most", "主要参考的画面"],
  region: ["The brighter a region, the more it counted.", "区域越亮，参考得越多。"],
  drewOn: ["Aspects it drew on most", "主要参考的属性"],
  frame: ["Frame {number}", "画面 {number}"],
  frames: ["Frames that Poet read", "读取的画面"],
  noAttention: ["This model cannot tell which frame a word came from.", "此模型无法指出每个词来自哪个画面。"],
  aspects: ["Aspects", "商品属性"],
  whole: ["In the caption", "已写入文案"],
  part: ["Partly in the caption", "部分写入文案"],
  none: ["Not quoted", "未直接写入"],
  unread: ["New to the model, or past its limit", "模型未学过或超出数量上限"],
  goals: ["Phrase by phrase", "逐句的依据"],
  filters: ["The model's filter, layer by layer", "模型各层对属性的筛选"],
  filterNote: [
    "The filter acts before any word is written. What it drops may still be seen in the frames, and so be written.",
    "筛选发生在写文案之前。被滤除的内容仍可能从画面中看出来，并写入文案。",
  ],
  kept: ["kept", "保留"],
  dropped: ["dropped", "滤除"],
});

let instances = 0;

class Explanation extends Component {
  #group = `word-${instances++}`; // the words are radio buttons, so that the arrow keys move through them
  #panel = h("div", { class: "panel stack", "aria-live": "polite" });
  #view;
  #candidate;
  #word;

  show(view, position) {
    this.#view = view;
    this.#candidate = view.candidates[position];
    this.#word = this.#candidate.words.find((word) => word.quotes.length) ?? this.#candidate.words.find(isExplained);
    this.render();
  }

  render() {
    if (!this.#view) return;
    const { words, goals } = this.#candidate;
    const hasAttention = words.some((word) => word.frames.length);
    fill(
      this,
      this.#word && [this.#words(), this.#panel],
      !hasAttention && this.#allFrames(),
      this.#aspectUses(),
      goals.length > 0 && this.#goals(),
      this.hasAttribute("technical") && this.#filters(),
    );
    if (this.#word) this.#renderPanel();
  }

  #words() {
    const choose = (word) => {
      this.#word = word;
      this.#renderPanel();
      this.#panel.scrollIntoView({ block: "nearest" });
    };
    const choice = (word) => {
      const radio = { type: "radio", name: this.#group, checked: word === this.#word, onchange: () => choose(word) };
      return h("label", { class: "word" }, h("input", radio), word.text);
    };
    const words = this.#candidate.words.map((word) => (isExplained(word) ? choice(word) : word.text));
    return h(
      "div",
      { class: "field" },
      h("p", { class: "hint" }, t("tapAWord")),
      h("p", { class: "words", role: "radiogroup", "aria-label": t("tapAWord") }, words),
    );
  }

  #renderPanel() {
    const word = this.#word;
    const names = this.#view.aspects.map((aspect) => aspect.text);
    const quoted = word.quotes.map((index) => h("span", { class: "badge good quoted" }, names[index]));
    const frames = strongest(word.frames, FRAMES_SHOWN).map(([index, share]) => this.#frame(index, share, word.parts));
    const aspects = strongest(word.aspects, ASPECTS_SHOWN).map(([index, share]) => bar(names[index], share));
    const regionKey = this.#view.part_maps.length > 0 && h("p", { class: "hint" }, t("region"));
    fill(
      this.#panel,
      h("h3", { class: "title" }, t("behind", word)),
      quoted.length > 0 && section(t("quotes"), h("div", { class: "row" }, quoted)),
      frames.length > 0 && section(t("lookedAt"), h("div", { class: "frames" }, frames), regionKey),
      aspects.length > 0 && section(t("drewOn"), aspects),
    );
  }

  #frame(index, share, partShares = []) {
    const name = t("frame", { number: index + 1 });
    const picture = this.#view.frames[index]; // a model that reads stored features has none
    const maps = this.#view.part_maps[index];
    const shade = maps && partShares.length > 0 && shadeOutside(maps, partShares);
    return h(
      "figure",
      {},
      picture && h("div", { class: "picture" }, h("img", { src: picture, alt: name }), shade),
      h("figcaption", { class: "hint" }, share === undefined ? name : `${name} · ${percent(share)}`),
    );
  }

  #allFrames() {
    const frames = this.#view.frames.map((_, index) => this.#frame(index));
    const note = h("p", { class: "hint" }, t("noAttention"));
    return frames.length > 0 && section(t("frames"), h("div", { class: "frames" }, frames), note);
  }

  #aspectUses() {
    const rows = this.#view.aspects.map((aspect, index) => {
      const use = this.#candidate.uses[index];
      const verdict = use === "none" && !aspect.is_read ? "unread" : use;
      const badge = h("span", { class: use === "none" ? "badge" : "badge good" }, t(verdict));
      return h("li", {}, h("span", {}, aspect.text), badge);
    });
    return rows.length > 0 && section(t("aspects"), h("ul", { class: "uses" }, rows));
  }

  #goals() {
    const goals = this.#candidate.goals.map((goal) => {
      const frames = strongest(goal.frames, FRAMES_SHOWN).map(([index, share]) => this.#frame(index, share));
      return section(goal.text, h("div", { class: "frames goal" }, frames));
    });
    return h("details", {}, h("summary", {}, t("goals")), h("div", { class: "stack" }, goals));
  }

  #filters() {
    const scored = this.#view.aspects.filter((aspect) => aspect.filters.length);
    const dropsAny = scored.some((aspect) => aspect.filters.some(([, isKept]) => !isKept));
    if (!dropsAny) return null;
    const cell = ([score, isKept]) => h("td", {}, `${score.toFixed(2)} ${t(isKept ? "kept" : "dropped")}`);
    const rows = scored.map((aspect) => h("tr", {}, h("th", {}, aspect.text), aspect.filters.map(cell)));
    const note = h("p", { class: "hint" }, t("filterNote"));
    return h("details", {}, h("summary", {}, t("filters")), h("table", {}, rows), note);
  }
}

function isExplained(word) {
  return word.quotes.length + word.frames.length + word.aspects.length > 0;
}

/** Return the largest shares as [index, share], the largest first. */
function strongest(shares, count) {
  const sorted = [...shares.entries()].sort(([, a], [, b]) => b - a);
  return sorted.slice(0, count).filter(([, share]) => share >= LEAST_SHARE);
}

function section(title, ...content) {
  return h("div", { class: "field" }, h("h3", {}, title), content);
}

function bar(name, share) {
  const meter = h("progress", { value: share, "aria-label": name });
  return h("div", { class: "bar" }, h("span", {}, name), meter, h("span", { class: "hint" }, percent(share)));
}

/** Return a canvas that darkens a frame wherever a word did not look. The last share is that of the whole frame. */
function shadeOutside(partMaps, shares) {
  const maps = partMaps.map((map) => map.flat());
  const wholeFrame = 100 * shares.at(-1);
  const light = maps[0].map((_, place) => maps.reduce((sum, map, part) => sum + map[place] * shares[part], wholeFrame));
  const brightest = Math.max(...light) || 1;

  const canvas = h("canvas", { width: partMaps[0][0].length, height: partMaps[0].length });
  const shade = new ImageData(canvas.width, canvas.height);
  light.forEach((value, place) => (shade.data[4 * place + 3] = DARKEST * (1 - value / brightest)));
  canvas.getContext("2d").putImageData(shade, 0, 0);
  return canvas;
}

customElements.define("poet-explanation", Explanation);
