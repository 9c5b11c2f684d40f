// Decisions wait in the browser's storage until the server has them, so a reload or a lost connection loses none.
// They are sent in order. Each has an id, by which the server knows one that it has seen before.

import { request } from "../client.js";

const RETRY_MILLISECONDS = 1500;
const REFUSALS = [404, 409, 413, 422]; // after any other failure, the same request may yet succeed

/** Return an id for a request. Over plain HTTP, only localhost has crypto.randomUUID. */
export function newId() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** JSON values under a prefix in localStorage or sessionStorage. Where storage is forbidden or full, memory serves. */
export class Stored {
  #memory = new Map();

  constructor(prefix, area = "localStorage") {
    this.prefix = `poet.review.${prefix}.`;
    this.area = area;
  }

  get(name) {
    return this.#memory.get(name) ?? JSON.parse(this.#use((storage) => storage.getItem(this.prefix + name)) ?? "null");
  }

  set(name, value) {
    this.#memory.delete(name);
    const isStored = this.#use((storage) => storage.setItem(this.prefix + name, JSON.stringify(value)) ?? true);
    if (!isStored) this.#memory.set(name, value);
  }

  delete(name) {
    this.#memory.delete(name);
    this.#use((storage) => storage.removeItem(this.prefix + name));
  }

  names() {
    const own = (this.#use(Object.keys) ?? []).filter((key) => key.startsWith(this.prefix));
    return [...own.map((key) => key.slice(this.prefix.length)), ...this.#memory.keys()].sort();
  }

  #use(action) {
    try {
      return action(window[this.area]);
    } catch {
      return null;
    }
  }
}

/** Sends entries of the form { path, json, ... }. Each has a place of its own in storage, since tabs share that. */
export class Outbox {
  #stored;
  #sending;
  #waiting = [];
  #lastTime = 0;
  isStuck = false;

  /** `onSettled` gets an entry with the server's reply or refusal. `onStuck` is called when a try fails. */
  constructor(identity, { onSettled, onStuck }) {
    this.#stored = new Stored(`${identity}.outbox`);
    this.onSettled = onSettled;
    this.onStuck = onStuck;
  }

  get size() {
    return this.#stored.names().length;
  }

  entries() {
    return this.#stored.names().map((name) => this.#stored.get(name));
  }

  add(entry) {
    this.#lastTime = Math.max(Date.now(), this.#lastTime + 1);
    this.#stored.set(`${this.#lastTime}.${entry.json.id}`, entry);
    this.flush();
  }

  /** Return a promise that is kept once nothing waits. */
  flush() {
    this.#sending ??= this.#sendAll().finally(() => (this.#sending = null));
    return this.#sending;
  }

  /** Like `flush`, but throw the RequestError of the next try that fails, and do not wait for a better time. */
  drained() {
    return Promise.race([this.flush(), new Promise((_, reject) => this.#waiting.push(reject))]);
  }

  async #sendAll() {
    for (let name; (name = this.#stored.names()[0]); ) {
      const entry = this.#stored.get(name);
      const outcome = await request(entry.path, { json: entry.json }).then(
        (reply) => ({ reply }),
        (error) => ({ error }),
      );
      this.isStuck = Boolean(outcome.error) && !REFUSALS.includes(outcome.error.status);
      if (this.isStuck) {
        for (const reject of this.#waiting.splice(0)) reject(outcome.error);
        this.onStuck();
        await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
      } else {
        this.#stored.delete(name);
        this.onSettled(entry, outcome);
      }
    }
  }
}
