// Small pieces of page. Text only ever enters the page as text nodes and attribute values, never as markup.

const byId = (id) => document.getElementById(id);
const figure = (number) => number.toLocaleString("en");
const counted = (number, one, many = `${one}s`) => `${figure(number)} ${number === 1 ? one : many}`;
const share = (value) => value.toFixed(2);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const fileName = (path) => path.split("::")[0].split("/").pop();

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

// html("p.quiet", attributes, ...children). An attribute that is a function listens for the event of its name.
function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return filled(document.createElement(tag), { class: classes.join(" ") || false, ...attributes }, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const button = (label, click, attributes = {}) => html("button", { click, ...attributes }, label);
// A button that this key presses, in the spelling of keys.js.
const command = (label, key, click, attributes = {}) =>
  button(label, click, { "data-key": key, title: `Key: ${key.length === 1 ? key.toUpperCase() : key}`, ...attributes });
const link = (href, ...children) => html("a", { href }, ...children);
const quiet = (...children) => html("p.quiet", {}, ...children);
const heading = (title, about, ...controls) =>
  html("div.heading", {}, html("h1", {}, title), html("span.quiet.grow", {}, about), ...controls);

// A popover, shown anew each time, so that it lies above any dialog.
function toast(text) {
  const box = byId("toast");
  box.togglePopover(false);
  box.togglePopover(true);
  box.textContent = text;
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => box.togglePopover(false), 3500);
}

// It replaces the last notice on its topic. With nothing to say, it only takes that one away.
function notice(topic, ...children) {
  const earlier = [...byId("notices").children].find((box) => box.dataset.topic === topic);
  const box = html("div.notice", { role: "alert", "data-topic": topic }, ...children);
  if (!box.hasChildNodes()) earlier?.remove();
  else if (!earlier) byId("notices").append(box);
  else if (earlier.textContent !== box.textContent) earlier.replaceWith(box);
}

const reloadButton = () => button("Reload", () => location.reload());

async function copyText(text, what) {
  try {
    await navigator.clipboard.writeText(text);
    toast(`Copied ${what}`);
  } catch {
    prompt("The browser does not let this page copy. Copy from here:", text);
  }
}

// One page of the items, and a function that makes the controls which lead to the others.
function paged(items, size, noun) {
  const last = Math.max(Math.ceil(items.length / size), 1), page = clamp(route().page, 1, last);
  const start = (page - 1) * size, shown = items.slice(start, start + size);
  const to = (label, target, name, key) => button(label, () => turnTo(target),
    { "aria-label": name, "data-key": key, disabled: target < 1 || target > last || target === page });
  const pager = () => last > 1 && html("div.pager", {},
    html("span.quiet", {}, `${figure(start + 1)}–${figure(start + shown.length)} of ${figure(items.length)} ${noun}`),
    to("«", 1, "First page"), to("‹", page - 1, "Previous page", "["),
    to("›", page + 1, "Next page", "]"), to("»", last, "Last page"));
  return [shown, pager];
}
