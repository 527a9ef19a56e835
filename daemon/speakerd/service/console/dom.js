// Small helpers. Text from the daemon only ever reaches the page as text nodes.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const partsOf = (root) =>
  Object.fromEntries([...root.querySelectorAll("[data-part]")].map((each) => [each.dataset.part, each]));

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function say(form, text, tone = "") {
  Object.assign(form.querySelector(".message"), { textContent: text, className: `message ${tone}` });
}
