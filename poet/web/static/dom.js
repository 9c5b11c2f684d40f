// Builds elements without parsing HTML, so that no text can become markup.

/**
 * Return a new element: h("button", { class: "primary", onclick: save }, "Save").
 * An attribute that starts with "on" is a listener. Attributes and children that are false or null are left out.
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace an element's children with these nodes, strings and arrays of them. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return element;
}

/** Send an event that bubbles. */
export function emit(element, type, detail) {
  element.dispatchEvent(new CustomEvent(type, { detail, bubbles: true }));
}

/** A custom element whose `render` runs when it is shown, and again when the language changes. */
export class Component extends HTMLElement {
  #render = () => this.render();

  connectedCallback() {
    document.addEventListener("poet-language", this.#render);
    this.render();
  }

  disconnectedCallback() {
    document.removeEventListener("poet-language", this.#render);
  }
}

function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}
