// <poet-media> shows one of a product's videos and photos large, and all of them as thumbnails.
//
//   viewer.items = [{ url, kind: "video" or "photo", name, poster }];
//
// `poster` is optional: a picture to show if the browser cannot show the file itself.
// With the attribute `removable`, each thumbnail has a button that sends the event "remove" with the item as `detail`.

import { Component, emit, fill, h } from "./dom.js";
import { translator } from "./i18n.js";

const t = translator({
  none: ["No video or photo", "没有视频或图片"],
  noPreview: ["This browser cannot show {name}", "此浏览器无法预览 {name}"],
  show: ["Show {name}", "查看 {name}"],
  remove: ["Remove {name}", "移除 {name}"],
});

class MediaViewer extends Component {
  #items = [];
  #shown;
  #unplayable = new WeakSet();
  #stage = h("div", { class: "stage" });
  #staged; // the item on the stage, whose video plays on through a render
  #thumbnails = h("ul");

  get items() {
    return this.#items;
  }

  set items(items) {
    this.#items = items;
    if (!items.includes(this.#shown)) this.#shown = items[0];
    this.render();
  }

  render() {
    if (!this.firstChild) fill(this, this.#stage, this.#thumbnails);
    this.#thumbnails.hidden = this.#items.length < (this.hasAttribute("removable") ? 1 : 2);
    fill(this.#thumbnails, !this.#thumbnails.hidden && this.#items.map((item) => this.#thumbnail(item)));
    this.#show(this.#shown);
  }

  #show(item) {
    this.#shown = item;
    this.#thumbnails.querySelectorAll(".thumbnail").forEach((button, index) => {
      button.ariaPressed = this.#items[index] === item;
    });
    if (item && item === this.#staged && !this.#unplayable.has(item)) return;
    this.#staged = item;
    const preview = item && this.#preview(item, { controls: true });
    fill(this.#stage, preview ?? h("p", { class: "hint" }, item ? t("noPreview", item) : t("none")));
  }

  #thumbnail(item) {
    const show = { class: "thumbnail", "aria-label": t("show", item), onclick: () => this.#show(item) };
    const remove = { class: "remove", "aria-label": t("remove", item), onclick: () => emit(this, "remove", item) };
    return h(
      "li",
      {},
      h("button", { type: "button", ...show }, this.#preview(item, { controls: false })),
      this.hasAttribute("removable") && h("button", { type: "button", ...remove }, "×"),
      h("span", { class: "hint", title: item.name }, item.name),
    );
  }

  #preview(item, { controls }) {
    if (this.#unplayable.has(item)) return item.poster ? h("img", { src: item.poster, alt: item.name }) : null;
    const onerror = () => {
      if (this.#unplayable.has(item)) return;
      this.#unplayable.add(item);
      this.render();
    };
    if (item.kind !== "video") return h("img", { src: item.url, alt: item.name, onerror });

    const src = `${item.url}#t=0.001`; // without a time, Safari shows no first frame
    const video = h("video", { src, poster: item.poster, controls, playsinline: true, preload: "metadata", onerror });
    video.muted = true;
    return video;
  }
}

customElements.define("poet-media", MediaViewer);
