// Chinese and English. The language is ?lang= or <html data-language>, or else the last one chosen,
// or else the browser's. It changes in place, so a page loses nothing. <poet-language> is the button that changes it.

import { Component, emit, fill, h } from "./dom.js";
import serverMessages from "./messages.js"; // made by poet/web/messages.py

const STORAGE_KEY = "poet.language";
const ENGLISH_ASIDE = /(?<=\p{Script=Han}) \([ -'*-~]{8,}\)/gu; // as in "… (Invalid data found)"

/** "zh" or "en". */
export let language = firstLanguage();
document.documentElement.lang = language;

export function setLanguage(chosen) {
  language = chosen;
  document.documentElement.lang = chosen;
  withStorage((storage) => storage.setItem(STORAGE_KEY, chosen));

  const address = new URL(location);
  if (address.searchParams.has("lang")) {
    address.searchParams.delete("lang"); // or it would undo the choice at the next reload
    history.replaceState(history.state, "", address);
  }
  emit(document, "poet-language");
}

/** Call `render` now, and whenever the language changes. */
export function onLanguage(render) {
  document.addEventListener("poet-language", () => render());
  render();
}

/**
 * Return a function that gives a phrase in the present language.
 *   const t = translator({ left: ["{count} left", "还剩 {count} 个"] });
 *   t("left", { count: 3 });
 */
export function translator(phrases) {
  return (name, values = {}) => {
    const [english, chinese] = phrases[name];
    return (language === "zh" ? chinese : english).replace(/\{(\w+)\}/g, (_, key) => values[key]);
  };
}

/** Keep the page's own HTML translated. Its attributes data-text, data-label and data-placeholder name phrases of `t`. */
export function translatePage(t) {
  const targets = { text: "textContent", label: "ariaLabel", placeholder: "placeholder" };
  onLanguage(() => {
    for (const [attribute, property] of Object.entries(targets)) {
      for (const element of document.querySelectorAll(`[data-${attribute}]`)) {
        element[property] = t(element.dataset[attribute]);
      }
    }
  });
}

/** Return what the server wrote, such as a doubt's reason, a note or an error, in the present language. */
export function translateMessage(message) {
  for (const [english, chinese] of serverMessages) {
    const [source, target] = language === "zh" ? [english, chinese] : [chinese, english];
    const pattern = new RegExp(escapeRegExp(source).replace("\\{\\}", "([\\d.,]*\\d)"), "g"); // {} is a number
    message = message.replace(pattern, (_, number) => target.replace("{}", number));
  }
  return language === "zh" ? message.replace(ENGLISH_ASIDE, "") : message;
}

/** Return the two halves of the server's "NAME: reason" about a file, with the reason in the present language. */
export function translateFileError(message) {
  const [, name, english] = message.match(/^(.*?): (.*)$/s) ?? [message, "", message];
  const reason = translateMessage(english);
  if (language === "en") return { name, reason };
  // A decoder's own words have no translation.
  return { name, reason: reason === english ? "无法读取这个文件" : reason };
}

export function escapeRegExp(text) {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

export function percent(share) {
  return `${Math.round(100 * share)}%`;
}

function firstLanguage() {
  const asked = new URLSearchParams(location.search).get("lang") ?? document.documentElement.dataset.language;
  const remembered = withStorage((storage) => storage.getItem(STORAGE_KEY));
  return (asked || remembered || navigator.language).startsWith("zh") ? "zh" : "en";
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // a browser may forbid storage
  }
}

class LanguageSwitch extends Component {
  #button = h("button", { type: "button", class: "quiet", onclick: () => setLanguage(this.#button.lang) });

  render() {
    this.#button.lang = language === "zh" ? "en" : "zh";
    this.#button.textContent = language === "zh" ? "English" : "中文";
    if (!this.firstChild) fill(this, this.#button);
  }
}

customElements.define("poet-language", LanguageSwitch);
