// The page of `poet serve`. The browser holds the product, and each press of Write sends all of it.
// So the server keeps nothing between requests, and can mix up no two products.

import "../aspects.js";
import { request, retrying } from "../client.js";
import { fill, h } from "../dom.js";
import { onLanguage, translateMessage, translatePage, translator } from "../i18n.js";
import "./candidates.js";
import "./files.js";
import { load, loadLarge, save, saveLarge } from "./storage.js";

const t = translator({
  heading: ["Write a product description", "生成商品文案"],
  product: ["Product", "商品"],
  captions: ["Captions", "文案"],
  newProduct: ["New product", "新商品"],
  required: ["Required keywords", "必含关键词"],
  requiredExample: ["Optional: gift, summer", "选填，如：送礼，夏季"],
  options: ["More options", "更多选项"],
  candidates: ["Candidates", "候选数量"],
  maxLength: ["Most characters", "字数上限"],
  banned: ["Banned words", "禁用词"],
  bannedExample: ["cheap, best", "爆款，清仓"],
  write: ["Write", "生成"],
  writing: ["Writing…", "正在生成…"],
  waiting: ["{reason} Your work is kept, and Poet keeps trying.", "{reason}内容已保留，正在自动重试。"],
  needInput: ["Add a video, a photo or aspects first.", "请先添加视频、图片或商品属性。"],
  badCandidates: ["Candidates must be a whole number from 1 to {max}.", "候选数量应为 1 到 {max} 的整数。"],
  badLength: ["The most characters must be a whole number above 0.", "字数上限应为正整数。"],
  version: ["Model: {version}", "模型：{version}"],
  setAside: ["The last product's files were put aside.", "上一个商品的文件已收起。"],
  sameProduct: ["It is the same product", "是同一个商品"],
  cleared: ["The last product was cleared.", "已清空上一个商品。"],
  rewritten: ["Your edited captions were replaced.", "修改过的文案已被替换。"],
  undo: ["Undo", "撤销"],
});

const $ = (selector) => document.querySelector(selector);
const form = $("#form");
const fields = [...form.querySelectorAll("input[name]")];
const tray = $("poet-files");
const aspects = $("poet-aspects");
const candidates = $("poet-candidates");

let server = {}; // the reply of GET /info
let writing = null; // the AbortController of a request for captions
let wasSent = false; // whether captions have been asked for with these files
const messages = { error: null, status: null, undo: null }; // functions, so that each follows the language

translatePage(t);
onLanguage(render);
await restore();

form.addEventListener("submit", (event) => {
  event.preventDefault();
  write();
});
aspects.addEventListener("enter", write);
tray.addEventListener("offer", (event) => beforeAdding(event.detail));
tray.addEventListener("removal", stopWriting);
tray.addEventListener("files", () => saveLarge("files", tray.files));
document.addEventListener("input", saveText);
$("#new-product").addEventListener("click", startNewProduct);
document.body.inert = false;

server = tray.limits = await retrying(() => request("/info"));
form.elements.candidates.max = server.max_candidates;
render();

async function write() {
  stopWriting();
  const { signal } = (writing = new AbortController());
  const showWaiting = (error) => signal.aborted || say({ status: () => t("waiting", { reason: error.text }) });
  say({ status: () => t("writing") });
  $(".actions").scrollIntoView({ block: "nearest" }); // after Enter, the status and any error may lie below the screen
  try {
    const reply = await retrying(() => requestCaptions(signal), showWaiting);
    if (reply) showNewCaptions(reply);
  } catch (error) {
    if (!signal.aborted) say({ error: () => error.text ?? String(error) });
  }
  if (!signal.aborted) say({ status: null });
}

/** Return the server's reply, or null if the form is not ready to be sent. */
async function requestCaptions(signal) {
  signal.throwIfAborted();
  const files = await tray.checked();
  const parsed = await aspects.parse();
  signal.throwIfAborted();
  const fault = faultInForm(files.length + parsed.length > 0);
  if (fault) {
    say({ error: fault });
    return null;
  }

  const body = new FormData(form);
  files.forEach((file) => body.append("media", file));
  body.set("aspects", JSON.stringify(parsed.map(({ key, value }) => [key, value])));
  body.set("explain", true);
  wasSent = true;
  return request("/captions", { body, signal });
}

function faultInForm(hasProduct) {
  const { candidates: count, max_length: length } = form.elements;
  if (!hasProduct) return () => t("needInput");
  if (count.validity.valid && length.validity.valid) return null;
  form.querySelector("details").open = true;
  return count.validity.valid ? () => t("badLength") : () => t("badCandidates", count);
}

function stopWriting() {
  writing?.abort();
  say({ error: null, status: null });
}

function showNewCaptions(reply) {
  const last = currentProduct();
  if (candidates.isEdited) offerUndo("rewritten", "undo", () => showCaptions(last.reply, last.texts));
  else say({ undo: null });
  showCaptions(reply);
  $("#results").scrollIntoView({ block: $("#results").offsetTop > form.offsetTop ? "start" : "nearest" });
}

/** Files that come after captions were asked for are the next product's, unless they are more photos among photos. */
function beforeAdding(files) {
  const last = currentProduct();
  const areAllPhotos = [...last.files, ...files].every((file) => file.type.startsWith("image/"));
  stopWriting();
  if (last.files.length === 0) wasSent = false;
  if (!wasSent || areAllPhotos) return;

  wasSent = false;
  tray.files = [];
  showCaptions(null);
  offerUndo("setAside", "sameProduct", () => {
    tray.files = [...last.files, ...tray.files];
    showCaptions(last.reply, last.texts);
  });
}

function startNewProduct() {
  const last = currentProduct();
  showProduct({ files: [], aspects: "", required: "", reply: null, texts: [], wasSent: false });
  if (last.files.length || last.aspects || last.reply) offerUndo("cleared", "undo", () => showProduct(last));
  scrollTo({ top: 0 });
}

function offerUndo(phrase, action, undo) {
  const onclick = () => {
    stopWriting();
    undo();
    say({ undo: null });
  };
  const button = () => h("button", { type: "button", class: "push", onclick }, t(action));
  say({ undo: () => [h("span", {}, t(phrase)), button()] });
}

function currentProduct() {
  const { reply, texts } = candidates;
  return { files: tray.files, aspects: aspects.value, required: form.elements.required.value, reply, texts, wasSent };
}

function showProduct(product) {
  stopWriting();
  wasSent = product.wasSent;
  tray.files = product.files;
  aspects.value = product.aspects;
  form.elements.required.value = product.required;
  showCaptions(product.reply, product.texts);
}

function showCaptions(reply, texts) {
  candidates.show(reply, texts);
  saveLarge("reply", reply);
  saveText();
  render();
}

function saveText() {
  const values = Object.fromEntries(fields.map((field) => [field.name, field.value]));
  save("text", { values, aspects: aspects.value, texts: candidates.texts, wasSent });
}

async function restore() {
  const saved = load("text") ?? { values: {}, aspects: "", texts: [], wasSent: false };
  fields.forEach((field) => (field.value = saved.values[field.name] ?? field.value));
  aspects.value = saved.aspects;
  wasSent = saved.wasSent;
  tray.files = (await loadLarge("files")) ?? [];
  candidates.show((await loadLarge("reply")) ?? null, saved.texts);
}

function say(changes) {
  Object.assign(messages, changes);
  render();
}

function render() {
  const { note = "", version } = candidates.reply ?? server;
  fill($("#note"), note ? translateMessage(note) : null);
  fill($("#version"), version && t("version", { version }));
  fill($("#error"), messages.error?.());
  fill($("#undo"), messages.undo?.());
  fill($("#status"), messages.status && [h("span", { class: "spinner" }), messages.status()]);
}
