// The review page. It joins the queue's state to the sidebar, the product, the buttons and the keys.

import { request, RequestError, retrying, serverUrl } from "../client.js";
import { fill, h } from "../dom.js";
import { onLanguage, translateMessage, translatePage } from "../i18n.js";
import { bindKeys } from "./keys.js";
import { Stored } from "./outbox.js";
import { t } from "./phrases.js";
import { ProductView } from "./product.js";
import { Queue } from "./queue.js";
import { number, Sidebar } from "./sidebar.js";

const POLL_MILLISECONDS = 2000;
const PAUSE_MILLISECONDS = 200;
const MAX_TEXT = 5000;

const $ = (id) => document.getElementById(id);

translatePage(t);
const overview = await retrying(() => request("/catalogs"));
const settings = new Stored("settings");
const place = new Stored(`${overview.identity}.place`, "sessionStorage");
const queue = new Queue(overview.identity);
const productView = new ProductView(queue);
const sidebar = new Sidebar(queue, { onSelect: select, onView: (view) => show({ view }) });
const alerts = new Map(); // by subject: a function that gives the text, and any product to open
let isReadingDrop = false;
let isBusy = false; // with a step on many products
let rewriting = null; // the key of the product that the model is writing again

// Drawing

function render() {
  document.title = t("title");
  const isOpen = Boolean(queue.progress);
  document.body.classList.toggle("has-catalog", isOpen);
  renderBlank();
  productView.render();
  if (!isOpen) return;

  const { counts, error } = queue.progress;
  const done = counts.accepted + counts.rejected;
  const total = counts.all + counts.waiting;
  Object.assign($("progress-bar"), { max: total || 1, value: done });
  $("progress-text").textContent = t("progress", { done: number(done), total: number(total) });
  renderSaving();
  sidebar.render();

  const { left_out: count, reasons } = queue.catalog;
  const remarks = [
    translateMessage(overview.note),
    error && t("stopped", { reason: translateMessage(error) }),
    count > 0 && t("leftOut", { count: number(count), reasons: translateMessage(reasons.join("; ")) }),
  ];
  fill($("remarks"), remarks.filter(Boolean).map((remark) => h("p", { class: "notice" }, remark)));
  for (const id of ["accept", "reject", "skip"]) $(id).disabled = !queue.current;
  $("undo").disabled = !queue.canUndo;

  const { catalog, view, search, current } = queue;
  place.set("choice", { catalog: catalog.key, view, search, product: current?.key });
}

function renderSaving() {
  const count = queue.outbox.size;
  const isOffline = queue.outbox.isStuck || queue.isOffline;
  const text = t(isOffline ? (count ? "unsent" : "offline") : count ? "saving" : "saved", { count });
  if ($("saving").textContent !== text) $("saving").textContent = text;
  $("saving").classList.toggle("warning", isOffline);
}

function renderBlank() {
  const counts = queue.progress?.counts;
  const isWholeQueue = queue.view === "pending" && !queue.search;
  let state = "nothing";
  if (!queue.catalog) state = "welcome";
  else if (counts?.waiting > 0 && isWholeQueue) state = "writing";
  else if (counts?.pending === 0 && isWholeQueue) state = "finished";

  $("blank").hidden = Boolean(queue.current || (queue.catalog && !counts));
  $("blank").dataset.state = state;
  $("blank-title").textContent = t(isReadingDrop ? "reading" : state);
  $("blank-hint").textContent = t(`${state}Hint`, counts);
  $("blank-action").hidden = state !== "welcome" && state !== "finished";
  $("blank-action").textContent = t(state === "welcome" ? "choose" : "download");
}

function renderAlerts() {
  const notice = ([subject, { text, open }]) => {
    const button = (phrase, act) => {
      const onclick = () => {
        dismiss(subject);
        act?.();
      };
      return h("button", { class: "quiet", onclick }, t(phrase));
    };
    return h("div", { class: "notice danger" }, h("p", {}, text()), open && button("open", open), button("close"));
  };
  fill($("alerts"), [...alerts].map(notice));
}

function warn(subject, text, open) {
  alerts.set(subject, { text, open });
  renderAlerts();
}

/** A reason that has no translation is worth more in English than not at all. */
function reasonOf(error) {
  const isLeftOut = error.status === 422 && !error.text.includes(translateMessage(error.message));
  return isLeftOut ? `${error.text} (${error.message})` : error.text;
}

function dismiss(subject) {
  if (alerts.delete(subject)) renderAlerts();
}

function announce(text) {
  $("announcement").textContent = text;
}

function showQueueOnPhone(isShown) {
  document.body.classList.toggle("shows-queue", isShown);
  $("toggle-queue").ariaExpanded = isShown;
}

// Actions

/** Run a step that needs the server, and say so if it fails. */
async function attempt(step) {
  dismiss("step");
  try {
    await step();
  } catch (error) {
    if (!("status" in error)) throw error;
    warn("step", () => reasonOf(error));
  }
}

/** Run one such step at a time, so that a second key press cannot repeat it. */
async function alone(step) {
  if (isBusy) return;
  isBusy = true;
  await attempt(step).finally(() => (isBusy = false));
}

function show(choice) {
  return attempt(() => queue.show(choice));
}

function select(product) {
  if (product) queue.select(product);
  showQueueOnPhone(false);
}

function decide(action) {
  if (!queue.current || isBusy || queue.current.key === rewriting) return;
  const texts = productView.texts;
  dismiss("step");
  if (action === "accept") {
    if (!/[\p{L}\p{N}]/u.test(texts.text)) return warn("step", () => t("needsText"));
    if (texts.text.length > MAX_TEXT) return warn("step", () => t("tooLong", { count: number(MAX_TEXT) }));
  }
  const { status, id } = queue.decide(action, texts);
  announce(t("did", { what: t(status), id }));
}

async function undo() {
  if (!queue.canUndo) return;
  await alone(async () => {
    const { id, count } = await queue.undo();
    announce(id ? t("did", { what: t("undone"), id }) : t("undoneCount", { count: number(count) }));
  });
}

async function rewrite() {
  if (rewriting) return;
  const product = queue.current;
  rewriting = product.key;
  $("rewrite-spinner").hidden = false;
  await attempt(async () => {
    await queue.rewrite(product, await productView.correctedAspects());
    announce(t("did", { what: t("rewritten"), id: product.id }));
  });
  rewriting = null;
  $("rewrite-spinner").hidden = true;
}

function confirmUnflagged() {
  const count = queue.progress.found.unflagged;
  $("confirm-title").textContent = t("confirm", { count: number(count) });
  if (count > 0) $("confirm-dialog").showModal();
}

async function acceptUnflagged() {
  const count = await queue.acceptUnflagged();
  announce(t("acceptedCount", { count: number(count) }));
}

function offerDownloads() {
  const button = (route, phrase) => h("button", { onclick: () => attempt(() => download(route)) }, t(phrase));
  const importFile = queue.catalog.has_import_file && button("import-file", "importFile");
  fill($("downloads"), importFile, button("accepted.xlsx", "workbook"), button("accepted.csv", "csv"));
  $("downloads").firstChild.classList.add("primary");
  $("download-title").textContent = t("downloadTitle", { count: number(queue.progress.counts.accepted) });
  $("download-dialog").showModal();
}

/** A plain link would miss the decisions that still wait, and could not say why a file is refused. */
async function download(route) {
  const address = serverUrl(queue.path(route));
  await queue.outbox.drained();
  const response = await fetch(address).catch(() => Promise.reject(new RequestError(0)));
  if (!response.ok) throw new RequestError(response.status, await response.json().catch(() => undefined));
  const [, name] = response.headers.get("Content-Disposition").match(/filename="(.*)"/);
  h("a", { href: URL.createObjectURL(await response.blob()), download: name }).click();
}

async function addCatalog(files) {
  if (files.length === 0) return;
  const body = new FormData();
  for (const file of files) body.append("files", file);
  dismiss("drop");
  announce(t("reading"));
  isReadingDrop = true;
  render();
  try {
    const catalog = await request("/catalogs", { body });
    overview.catalogs = [...overview.catalogs.filter(({ key }) => key !== catalog.key), catalog];
    await openCatalog(catalog);
  } catch (error) {
    warn("drop", () => t("dropFailed", { reason: reasonOf(error) }));
  }
  isReadingDrop = false;
  announce("");
  showQueueOnPhone(false);
  render();
}

function openCatalog(catalog, { view = "pending", search = "" } = {}) {
  fill($("catalog"), overview.catalogs.map(({ key, name }) => h("option", { value: key }, name)));
  $("catalog").value = catalog.key;
  $("search").value = search;
  return show({ catalog, view, search, current: null, products: [] });
}

function catalogByKey(key) {
  return overview.catalogs.find((catalog) => catalog.key === Number(key));
}

function onRefused({ detail: { entry, error } }) {
  const { id, key } = entry.after;
  const theirs = error.body.product;
  const text = () => {
    if (!theirs) return t("refused", { id, reason: reasonOf(error) });
    return t("conflict", { id, name: theirs.reviewer || t("someone") });
  };
  const open = async () => {
    if (entry.catalog !== queue.catalog.key) await openCatalog(catalogByKey(entry.catalog));
    await attempt(async () => select(await request(queue.path("products", key))));
    $("history").open = true; // which has the other reviewer's text
  };
  announce(""); // which said that the decision was made
  warn(key, text, theirs && open);
}

// Wiring

const withProduct = (act) => (key) => queue.current && act(key);
const withCatalog = (act) => () => queue.progress && act();
const actions = {
  accept: () => decide("accept"),
  acceptEdit: () => $("aspects-form").hidden && decide("accept"),
  reject: () => decide("reject"),
  skip: () => decide("skip"),
  undo,
  next: () => select(queue.neighbour()),
  previous: () => select(queue.neighbour(-1)),
  edit: withProduct(() => productView.edit()),
  correct: withProduct(() => productView.correctAspects()),
  candidates: withProduct((key) => productView.pick((Number(key) || 10) - 1)),
  history: withProduct(() => ($("history").open = !$("history").open)),
  leaveField: () => {
    document.activeElement.blur();
    productView.leaveField();
  },
  search: () => {
    showQueueOnPhone(true);
    $("search").select();
  },
  acceptUnflagged: withCatalog(confirmUnflagged),
  download: withCatalog(offerDownloads),
  shortcuts: () => $("help-dialog").showModal(),
};
bindKeys(actions);

const onClick = (id, act) => $(id).addEventListener("click", () => act());
for (const id of ["accept", "reject", "skip", "edit", "undo", "next", "previous", "download"]) onClick(id, actions[id]);
onClick("help", actions.shortcuts);
onClick("accept-unflagged", confirmUnflagged);
onClick("confirm", () => alone(acceptUnflagged));
onClick("rewrite", rewrite);
onClick("more", () => attempt(() => queue.loadMore()));
onClick("toggle-queue", () => showQueueOnPhone($("toggle-queue").ariaExpanded !== "true"));
onClick("add", () => $("files").click());
onClick("blank-action", () => (queue.catalog ? offerDownloads() : $("files").click()));
$("aspects").addEventListener("enter", rewrite);
$("catalog").addEventListener("change", () => openCatalog(catalogByKey($("catalog").value)));

let searchTimer;
$("search").addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => show({ search: $("search").value.trim() }), PAUSE_MILLISECONDS);
});
$("search").addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && actions.leaveField());

queue.reviewer = $("reviewer").value = settings.get("reviewer") ?? "";
$("reviewer").addEventListener("input", () => settings.set("reviewer", (queue.reviewer = $("reviewer").value.trim())));

$("files").addEventListener("change", () => addCatalog([...$("files").files]).then(() => ($("files").value = "")));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("drop-veil").hidden = type !== "dragover";
    if (type === "drop") addCatalog([...event.dataTransfer.files]);
  });
}

// The thumbnails wait for the first product's own picture.
const showThumbnails = () => $("list").classList.add("has-thumbnails");
$("media").addEventListener("load", showThumbnails, { capture: true });
setTimeout(showThumbnails, POLL_MILLISECONDS);

queue.addEventListener("change", render);
queue.addEventListener("refused", onRefused);

// Start where this tab was before a reload.

const choice = place.get("choice");
const catalog = catalogByKey(choice?.catalog) ?? overview.catalogs[0];
if (catalog) await openCatalog(catalog, choice ?? undefined);
select(queue.products.find(({ key }) => key === choice?.product));
onLanguage(() => {
  render();
  renderAlerts();
  productView.renderLanguage();
  announce("");
});

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  if (queue.catalog && !document.hidden) await queue.poll().catch(() => {}); // the page shows that it is offline
}
