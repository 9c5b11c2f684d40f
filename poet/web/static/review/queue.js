// The state of a review: the open catalogue's list, the product in view, and what this reviewer has done.
// A decision takes effect here at once, and the outbox tells the server. Nothing here touches the page.

import { request } from "../client.js";
import { newId, Outbox, Stored } from "./outbox.js";

const PAGE = 50;
const MAX_PAGE = 200;
const LOAD_AHEAD = 15; // the next page is fetched when so few products are left
const MAX_UNDO = 100;

export const VIEWS = {
  pending: (product) => product.status === "pending",
  flagged: (product) => product.status === "pending" && product.flagged,
  unflagged: (product) => product.status === "pending" && !product.flagged,
  skipped: (product) => product.status === "skipped",
  accepted: (product) => product.status === "accepted" || product.status === "edited",
  rejected: (product) => product.status === "rejected",
  all: () => true,
};

/** Sends "change" whenever its state has, and "refused" with { entry, error } if a decision was not saved. */
export class Queue extends EventTarget {
  catalog = null;
  view = "pending";
  search = "";
  reviewer = "";
  products = [];
  current = null;
  hasMore = false;
  progress = null; // { counts, found, error }
  isOffline = false;

  #mine = new Map(); // by key: the products that were changed here, and when the server confirmed that
  #listing = 0; // counts the lists that were asked for, so that a late reply is dropped
  #isLoadingMore = false;
  #place = null; // a product that was written again, and so moved in the list, and the one that came after it
  #drawing;
  #session;

  constructor(identity) {
    super();
    this.edits = new Stored(`${identity}.edit`); // by key: texts that are typed and not accepted yet
    this.putAside = new Stored(`${identity}.aside`); // by key: typed texts that another draft has replaced
    this.#session = new Stored(`${identity}.undo`, "sessionStorage");
    this.outbox = new Outbox(identity, {
      onSettled: (entry, outcome) => this.#settle(entry, outcome),
      onStuck: () => this.#changed(),
    });
    for (const { after } of this.outbox.entries()) this.#mine.set(after.key, { product: after, savedAt: Infinity });
    this.outbox.flush();
  }

  path(...parts) {
    return ["/catalogs", this.catalog.key, ...parts].join("/");
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  /** Show another catalogue, view or search, from its first product. */
  async show(choice) {
    Object.assign(this, choice);
    await this.#load(PAGE, { keepCurrent: false });
  }

  /** Take in new drafts and other reviewers' decisions. The product in view stays, so no key hits another. */
  async poll() {
    if (this.outbox.size > 0) return;
    const listing = this.#listing;
    const progress = await this.#get("progress");
    if (listing !== this.#listing || this.outbox.size > 0) return;
    const hasNews = JSON.stringify(progress) !== JSON.stringify(this.progress);
    if (hasNews && this.products.length <= MAX_PAGE) return this.#load(Math.max(PAGE, this.products.length));
    this.progress = progress;
    this.#changed();
  }

  async loadMore() {
    if (!this.hasMore || this.#isLoadingMore) return;
    this.#isLoadingMore = true;
    try {
      const listing = this.#listing;
      const last = this.products.at(-1);
      const position = last && { after: last.key, confidence: last.confidence };
      const page = await this.#getProducts({ limit: PAGE, ...position });
      if (listing !== this.#listing) return;
      const known = new Set(this.products.map((product) => product.key));
      this.products.push(...page.filter((product) => !known.has(product.key) && VIEWS[this.view](product)));
      this.hasMore = page.length === PAGE;
      this.current ??= this.products[0] ?? null;
      this.#changed();
    } finally {
      this.#isLoadingMore = false;
    }
  }

  select(product) {
    if (product?.key !== this.#place?.key) this.#place = null;
    this.current = product;
    this.#changed();
    const isNearEnd = this.products.length - this.#indexOf(product) < LOAD_AHEAD;
    if (isNearEnd) this.loadMore().catch(() => {}); // the next step tries again
  }

  /** Return the product after the one in view, or for -1 the one before it. */
  neighbour(direction = 1) {
    const hasMoved = direction > 0 && this.#place?.key === this.current?.key;
    const formerNext = hasMoved && this.products[this.#indexOf(this.#place?.next)];
    if (formerNext) return formerNext;
    const index = this.#indexOf(this.current);
    return this.products[index < 0 ? 0 : index + direction];
  }

  /** Accept, reject or skip the product in view, and move on. Return it as it now is. */
  decide(action, { text, draft }) {
    const before = this.current;
    const status = { accept: text === draft ? "accepted" : "edited", reject: "rejected", skip: "skipped" }[action];
    const changes = { status, text: action === "accept" ? text : "", draft };
    const next = this.neighbour();
    const after = this.#send(before, changes, { action, text: changes.text, draft, model: before.model });
    this.#remember({ undoes: after.version, version: after.version, before, text });
    if (action !== "skip") for (const texts of [this.edits, this.putAside]) texts.delete(before.key);
    this.select(next ?? this.products[0] ?? null);
    return after;
  }

  /** Write a product again. Throws a RequestError. */
  async rewrite(before, aspects) {
    const { catalog } = this;
    const path = this.path("products", before.key, "rewrite");
    const json = { ...this.#change(before), aspects };
    await this.outbox.drained();
    const after = await request(path, { json }).catch((error) => {
      if (error.body.product) this.#replace(error.body.product, performance.now());
      throw error;
    });
    if (catalog !== this.catalog) return;
    const typed = this.edits.get(before.key);
    this.#remember({ undoes: json.id, version: json.id, before, text: typed });
    if (typed) this.putAside.set(before.key, typed);
    this.edits.delete(before.key);
    if (this.current?.key === before.key) this.#place = { key: before.key, next: this.neighbour() };
    this.#replace(after, performance.now());
  }

  /** Accept every draft without doubts that the search finds, and return how many. Throws a RequestError. */
  async acceptUnflagged() {
    const json = { id: newId(), search: this.search, excluding: this.edits.names().map(Number) };
    const count = await this.#sendForAll("accept-unflagged", json);
    if (count > 0) this.#remember({ undoes: json.id });
    return count;
  }

  /** Take back this reviewer's last step. Return its product, or for a step on many { count }. */
  async undo() {
    const stack = this.#undoStack;
    const { undoes, version, before, text } = stack.pop();
    if (!before) {
      const count = await this.#sendForAll("undo-all", { id: newId(), undoes });
      this.#undoStack = this.#undoStack.filter((step) => step.undoes !== undoes);
      return { count };
    }

    const present = this.#mine.get(before.key)?.product ?? before;
    const after = this.#send({ ...present, version }, before, { action: "undo", undoes });
    for (const step of stack) if (step.before?.key === after.key) step.version = after.version;
    this.#undoStack = stack;
    if (text && text !== (after.text || after.draft)) this.edits.set(after.key, text);
    this.select(after);
    return after;
  }

  async #load(limit, { keepCurrent = true } = {}) {
    const listing = ++this.#listing;
    const [page, progress] = await Promise.all([this.#getProducts({ limit }), this.#get("progress")]);
    if (listing !== this.#listing) return;
    this.products = page.filter(VIEWS[this.view]);
    this.hasMore = page.length === limit;
    this.progress = progress;
    this.current = (keepCurrent && this.current) || (this.products[0] ?? null);
    this.#changed();
  }

  /** A reply may be older than a decision that was made here. */
  async #getProducts(query) {
    const askedAt = performance.now();
    const page = await this.#get("products", { view: this.view, ...query });
    return page.map((product) => {
      const mine = this.#mine.get(product.key);
      return mine?.savedAt > askedAt ? mine.product : product;
    });
  }

  async #get(route, query) {
    try {
      const reply = await request(`${this.path(route)}?${new URLSearchParams({ search: this.search, ...query })}`);
      this.isOffline = false;
      return reply;
    } catch (error) {
      this.isOffline = error.isTemporary;
      this.#changed();
      throw error;
    }
  }

  #change(product) {
    return { id: newId(), version: product.version, product_id: product.id, reviewer: this.reviewer };
  }

  #send(product, changes, fields) {
    const json = { ...this.#change(product), ...fields };
    const after = { ...product, ...changes, version: json.id, reviewer: this.reviewer };
    this.outbox.add({ path: this.path("products", product.key, "decisions"), json, after, catalog: this.catalog.key });
    for (const counts of [this.progress.counts, this.progress.found]) {
      for (const [view, shows] of Object.entries(VIEWS)) counts[view] += shows(after) - shows(product);
    }
    this.#replace(after, Infinity);
    return after;
  }

  async #sendForAll(route, json) {
    await this.outbox.drained();
    const { count } = await request(this.path(route), { json: { ...json, reviewer: this.reviewer } });
    await this.#load(PAGE, { keepCurrent: false });
    return count;
  }

  #settle(entry, { reply, error }) {
    const key = entry.after.key;
    if (error) {
      if (entry.json.text && entry.json.text !== entry.json.draft) this.edits.set(key, entry.json.text);
      this.#undoStack = this.#undoStack.filter((step) => step.before?.key !== key);
      this.#mine.delete(key);
      const isShown = error.body.product && entry.catalog === this.catalog?.key;
      if (isShown) this.#replace(error.body.product, performance.now());
      this.dispatchEvent(new CustomEvent("refused", { detail: { entry, error } }));
    } else if (this.#mine.get(key)?.product.version === entry.json.id) {
      this.#mine.set(key, { product: reply, savedAt: performance.now() });
    }
    this.isOffline = false;
    this.#changed();
  }

  /** Put a product's new state wherever it is shown. The list keeps the server's order. */
  #replace(product, savedAt) {
    this.#mine.set(product.key, { product, savedAt });
    const others = this.products.filter((other) => other.key !== product.key);
    const inOrder = (a, b) => a.confidence - b.confidence || a.key - b.key;
    const isPastPage = this.hasMore && this.products.length > 0 && inOrder(product, this.products.at(-1)) > 0;
    const isListed = VIEWS[this.view](product) && !isPastPage;
    this.products = isListed ? [...others, product].sort(inOrder) : others;
    if (this.current?.key === product.key) this.current = product;
    this.#changed();
  }

  #indexOf(product) {
    return this.products.findIndex((other) => other.key === product?.key);
  }

  #remember(step) {
    this.#undoStack = [...this.#undoStack, step].slice(-MAX_UNDO);
    this.#changed();
  }

  get #undoStack() {
    return this.#session.get(this.catalog?.key) ?? [];
  }

  set #undoStack(steps) {
    this.#session.set(this.catalog?.key, steps);
  }

  /** One step may change much, and the page is drawn once for all of it. */
  #changed() {
    this.#drawing ??= Promise.resolve().then(() => {
      this.#drawing = null;
      this.dispatchEvent(new Event("change"));
    });
  }
}
