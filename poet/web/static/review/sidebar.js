// The queue beside the product: its views with their counts, and its list.

import { fill, h } from "../dom.js";
import { language, percent } from "../i18n.js";
import { t } from "./phrases.js";
import { mediaOf, titleOf, toneOf } from "./product.js";
import { VIEWS } from "./queue.js";

const $ = (id) => document.getElementById(id);

export function number(count) {
  return count.toLocaleString(language);
}

export class Sidebar {
  #queue;
  #onSelect;
  #rows = new Map(); // by what they show, so that a row and its picture outlive a redraw
  #selected;

  constructor(queue, { onSelect, onView }) {
    this.#queue = queue;
    this.#onSelect = onSelect;
    fill($("views"), Object.keys(VIEWS).map((view) => h("button", { value: view, onclick: () => onView(view) })));
  }

  render() {
    const { progress, view, hasMore } = this.#queue;
    for (const button of $("views").children) {
      button.ariaPressed = button.value === view;
      fill(button, t(button.value), " ", h("b", {}, number(progress.found[button.value])));
    }
    const { waiting } = progress.counts;
    $("captioning").hidden = waiting === 0 || Boolean(progress.error);
    $("captioning").textContent = t("waiting", { count: number(waiting) });
    $("accept-unflagged").disabled = progress.found.unflagged === 0;
    $("accept-unflagged").textContent = t("acceptCount", { count: number(progress.found.unflagged) });
    $("more").hidden = !hasMore;
    this.#renderList();
  }

  #renderList() {
    const { products, current } = this.#queue;
    const hadFocus = $("list").contains(document.activeElement);
    const rows = new Map();
    for (const product of products) {
      const shown = JSON.stringify([language, product.key, product.version, product.draft]);
      rows.set(shown, this.#rows.get(shown) ?? this.#row(product));
    }
    this.#rows = rows;

    const wanted = [...rows.values()];
    for (const row of [...$("list").children]) if (!wanted.includes(row)) row.remove();
    wanted.forEach((row, index) => {
      if ($("list").children[index] !== row) $("list").insertBefore(row, $("list").children[index] ?? null);
    });

    // Tab stops once in the list, and the arrow keys move within it.
    const index = products.findIndex((product) => product.key === current?.key);
    wanted.forEach(({ firstChild: button }, position) => {
      button.ariaCurrent = position === index ? "true" : null;
      button.tabIndex = position === Math.max(index, 0) ? 0 : -1;
    });
    if (wanted[index] !== this.#selected) {
      this.#selected = wanted[index];
      this.#selected?.scrollIntoView({ block: "nearest" });
      if (hadFocus) this.#selected?.firstChild.focus();
    }
  }

  #row(product) {
    const [first] = mediaOf(this.#queue, product);
    const src = first && `${first.poster ?? first.url}&thumbnail=true`;
    const onerror = (event) => event.target.replaceWith(h("span"));
    const picture = src && h("img", { loading: "lazy", fetchpriority: "low", alt: "", src, onerror });
    const button = h(
      "button",
      { onclick: () => this.#onSelect(this.#queue.products.find(({ key }) => key === product.key)) },
      h("span", { class: "picture" }, picture),
      h("b", {}, titleOf(product) ?? product.id),
      badge(product),
      h("span", { class: "hint" }, product.text || product.draft || t("noDraft")),
    );
    return h("li", {}, button);
  }
}

/** Return a pending product's confidence, or else its status. */
function badge(product) {
  const { status, flagged, confidence } = product;
  if (status === "pending") {
    return h("span", { class: `badge ${flagged ? "warning" : "good"}` }, flagged && "! ", percent(confidence));
  }
  return h("span", { class: `badge ${toneOf(product)}` }, t(status === "edited" ? "accepted" : status));
}
