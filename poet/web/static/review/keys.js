// Keyboard shortcuts. While a reviewer types, only Escape and Ctrl+Enter count.

import { fill, h } from "../dom.js";
import { onLanguage } from "../i18n.js";
import { Stored } from "./outbox.js";
import { t } from "./phrases.js";

const SHORTCUTS = [
  // [the action and its phrase, how the help shows it, its keys]
  ["accept", "A", ["a"]],
  ["edit", "E", ["e"]],
  ["acceptEdit", "Ctrl+Enter", ["Control+Enter"]],
  ["leaveField", "Esc", ["Escape"]],
  ["candidates", "1 … 9", [..."1234567890"]],
  ["correct", "W", ["w"]],
  ["skip", "S", ["s"]],
  ["reject", "R", ["r"]],
  ["undo", "U", ["u", "Control+z"]],
  ["next", "J →", ["j", "ArrowRight"]],
  ["previous", "K ←", ["k", "ArrowLeft"]],
  ["acceptUnflagged", "Shift+A", ["Shift+a"]],
  ["search", "/", ["/"]],
  ["history", "H", ["h"]],
  ["download", "D", ["d"]],
  ["shortcuts", "?", ["?"]],
];
const WHILE_TYPING = ["acceptEdit", "leaveField"];
const WHILE_HELD = ["next", "previous"]; // a key that is held down must not decide on a row of products
const IN_LIST = { ArrowDown: "j", ArrowUp: "k" };

/** Call the action of each shortcut with the key that was pressed. */
export function bindKeys(actions) {
  const settings = new Stored("settings");
  const switchedOn = document.getElementById("use-keys");
  switchedOn.checked = settings.get("keys") ?? true;
  switchedOn.addEventListener("change", () => settings.set("keys", switchedOn.checked));
  onLanguage(() => {
    const entry = ([name, shown]) => [h("dt", {}, t(name)), h("dd", {}, h("kbd", {}, shown))];
    fill(document.getElementById("keys"), SHORTCUTS.map(entry));
  });

  document.addEventListener("keydown", (event) => {
    if (event.isComposing || event.altKey || document.querySelector("dialog[open]")) return;
    const key = (event.target.closest("#list") && IN_LIST[event.key]) || nameOf(event);
    const [name] = SHORTCUTS.find(([, , keys]) => keys.includes(key)) ?? [];
    const isSeeking = event.target.matches("video") && key.startsWith("Arrow");
    const isTyping = event.target.matches("input, textarea, select");
    if (!name || isSeeking || (isTyping && !WHILE_TYPING.includes(name))) return;
    if (!switchedOn.checked && event.key.length === 1 && !key.startsWith("Control")) return;
    event.preventDefault();
    if (!event.repeat || WHILE_HELD.includes(name)) actions[name](event.key);
  });
}

function nameOf({ key = "", ctrlKey, metaKey, shiftKey }) {
  const isLetter = /^[a-z]$/i.test(key);
  const modifiers = `${ctrlKey || metaKey ? "Control+" : ""}${shiftKey && isLetter ? "Shift+" : ""}`;
  return modifiers + (isLetter ? key.toLowerCase() : key);
}
