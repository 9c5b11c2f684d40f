// <poet-files> gathers one product's files, and checks each as it is added. A refused file is never kept.
//
// It sends "offer" with the new files before it takes them, "removal" when the user takes one away,
// and "files" whenever those that it holds change.

import { request, retrying } from "../client.js";
import { Component, emit, fill, h } from "../dom.js";
import { translateFileError, translator } from "../i18n.js";
import "../media.js";

const PHOTO_TYPES = ["image/jpeg", "image/png", "image/webp", "image/gif"]; // which the server reads too
const VIDEO_TYPES = ["video/mp4", "video/quicktime", "video/webm"];
const DECODING_MILLISECONDS = 3000;

const t = translator({
  add: ["Add a video or photos", "添加视频或图片"],
  addMore: ["Add more", "继续添加"],
  how: ["Tap to choose, or drop them here", "点击选择，或拖到这里"],
  checking: ["Checking {name}…", "正在检查 {name}…"],
  refused: ["{name} was not added: {reason}", "未添加 {name}：{reason}"],
  empty: ["the file is empty", "文件是空的"],
  audio: ["it is sound, with no picture", "这是音频，没有画面"],
  gone: ["it has been moved or changed, so add it again", "文件已被移动或修改，请重新添加"],
  tooLarge: ["a product's files may have at most {megabytes} MB", "一个商品的文件最多 {megabytes} MB"],
  tooMany: ["a product may have at most {count} files", "一个商品最多 {count} 个文件"],
});

class ProductFiles extends Component {
  limits = { max_upload_bytes: Infinity, max_files: Infinity };

  #entries = []; // each has a `file`, a `check` that ends with its verdict, and once accepted an `item` for the viewer
  #refusals = []; // functions, so that each follows the language
  #viewer = h("poet-media", { removable: true, onremove: (event) => this.#remove(event.detail) });
  #input = h("input", { type: "file", multiple: true, hidden: true, accept: "video/*,image/*,.heic,.mkv,.flv" });
  #drop = h("button", { type: "button", class: "drop", onclick: () => this.#input.click() });
  #messages = h("div", { class: "messages field", "aria-live": "polite" });

  constructor() {
    super();
    this.#input.addEventListener("change", () => {
      this.#offer(this.#input.files);
      this.#input.value = ""; // so that the same file can be chosen again
    });
    // The whole page takes a drop, since one that just missed would open the file in place of the page.
    for (const type of ["dragover", "dragleave", "drop"]) {
      document.addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        this.#drop.classList.toggle("dragging", type === "dragover");
        if (type === "drop") this.#offer(event.dataTransfer.files);
      });
    }
  }

  /** The files that are accepted or still being checked. */
  get files() {
    return this.#entries.map((entry) => entry.file);
  }

  set files(files) {
    this.#entries.forEach((entry) => URL.revokeObjectURL(entry.url));
    this.#entries = [];
    this.#add(files);
  }

  /** Return the files once every check has ended. */
  async checked() {
    for (let pending; (pending = this.#entries.find((entry) => !entry.item)); ) await pending.check;
    await Promise.all(this.#entries.map((entry) => this.#requireOnDisk(entry)));
    return this.files;
  }

  render() {
    if (!this.firstChild) fill(this, this.#viewer, this.#drop, this.#input, this.#messages);
    const items = this.#entries.map((entry) => entry.item).filter(Boolean);
    this.#viewer.items = items;
    this.#viewer.hidden = items.length === 0;
    this.#drop.classList.toggle("large", items.length === 0);
    const action = t(items.length ? "addMore" : "add");
    fill(this.#drop, h("span", { class: "action" }, action), h("span", { class: "hint" }, t("how")));

    const checking = ({ file }) => h("p", { class: "notice row" }, h("span", { class: "spinner" }), t("checking", file));
    fill(
      this.#messages,
      this.#entries.filter((entry) => !entry.item).map(checking),
      this.#refusals.map((text) => h("p", { class: "notice danger refusal" }, text())),
    );
  }

  #offer(fileList) {
    const files = [...fileList].filter((file) => !this.files.some((held) => isSameFile(file, held)));
    if (files.length === 0) return;
    emit(this, "offer", files);
    this.#add(files);
  }

  #add(files) {
    this.#refusals = [];
    for (const file of files) {
      const objection = this.#objectionTo(file);
      if (objection) {
        this.#refuse(file, objection);
        continue;
      }
      const entry = { file, url: URL.createObjectURL(file) };
      this.#entries.push(entry);
      entry.check = this.#check(entry);
    }
    this.#changed();
  }

  /** Return a function that gives the reason, if a file can be refused without reading it. */
  #objectionTo(file) {
    const { max_upload_bytes: maxBytes, max_files: count } = this.limits;
    const bytes = this.files.reduce((sum, held) => sum + held.size, file.size);
    if (file.size === 0) return () => t("empty");
    if (file.type.startsWith("audio/")) return () => t("audio");
    if (bytes > maxBytes) return () => t("tooLarge", { megabytes: maxBytes / 1e6 });
    if (this.#entries.length >= count) return () => t("tooMany", { count });
  }

  async #check(entry) {
    const isHeld = () => this.#entries.includes(entry); // a new product may have begun meanwhile
    try {
      entry.item = (await previewInBrowser(entry)) ?? (await retrying(() => isHeld() && previewOnServer(entry)));
      this.render();
    } catch (error) {
      if (!isHeld()) return;
      const isUnreadable = error.status === 422;
      this.#refuse(entry.file, () => (isUnreadable ? translateFileError(error.message).reason : error.text));
      this.#discard(entry);
    }
  }

  /** A file that was moved or changed since it was chosen would fail to upload, as if the network were down. */
  async #requireOnDisk(entry) {
    try {
      await entry.file.slice(0, 1).arrayBuffer();
    } catch {
      this.#refuse(entry.file, () => t("gone"));
      this.#discard(entry);
    }
  }

  #refuse(file, reason) {
    this.#refusals.push(() => t("refused", { name: file.name, reason: reason() }));
  }

  #remove(item) {
    this.#refusals = [];
    this.#discard(this.#entries.find((entry) => entry.item === item));
    this.#drop.focus();
    emit(this, "removal");
  }

  #discard(entry) {
    URL.revokeObjectURL(entry.url);
    this.#entries = this.#entries.filter((other) => other !== entry);
    this.#changed();
  }

  #changed() {
    this.render();
    emit(this, "files");
  }
}

/** Return the viewer's item if the browser can decode the file, which spares it an upload. */
function previewInBrowser({ file, url }) {
  const isVideo = VIDEO_TYPES.includes(file.type);
  if (!isVideo && !PHOTO_TYPES.includes(file.type)) return null;
  const item = { url, name: file.name, kind: isVideo ? "video" : "photo" };
  return new Promise((resolve) => {
    const element = h(isVideo ? "video" : "img", {
      src: url,
      onload: () => resolve(item),
      onloadedmetadata: () => resolve(element.videoWidth ? item : null), // sound alone has no width
      onerror: () => resolve(null),
    });
    setTimeout(resolve, DECODING_MILLISECONDS, null);
  });
}

/** The server reads more formats than a browser does, and knows why a file is bad. */
async function previewOnServer({ file, url }) {
  const body = new FormData();
  body.append("media", file);
  const { poster } = await request("/preview", { body });
  return { url: poster ?? url, name: file.name, kind: "photo" };
}

function isSameFile(one, other) {
  return one.name === other.name && one.size === other.size && one.lastModified === other.lastModified;
}

customElements.define("poet-files", ProductFiles);
