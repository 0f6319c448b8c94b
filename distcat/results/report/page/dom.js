// Small pieces of page. Text only ever enters the page as text nodes and attribute values, never as markup.

const byId = (id) => document.getElementById(id);
const figure = (number) => number.toLocaleString("en");
const counted = (number, one, many = `${one}s`) => `${figure(number)} ${number === 1 ? one : many}`;
const fileName = (path) => path.split("::")[0].split("/").pop();

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false) node.setAttribute(name, value);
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

function toast(text) {
  const box = byId("toast");
  box.textContent = text;
  box.classList.add("shown");
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => box.classList.remove("shown"), 3500);
}

function notice(...children) {
  return byId("notices").appendChild(html("div.notice", { role: "alert" }, ...children));
}

async function copyText(text, what) {
  try {
    await navigator.clipboard.writeText(text);
    toast(`Copied ${what}`);
  } catch {
    prompt("The browser does not let this page copy. Copy from here:", text);
  }
}

// One page of the items, and the controls that lead to the others.
function paged(items, size, noun) {
  const last = Math.max(Math.ceil(items.length / size), 1);
  const page = Math.min(Math.max(route().page, 1), last);
  const start = (page - 1) * size;
  const shown = items.slice(start, start + size);
  const to = (label, target, name, id = false) =>
    button(label, () => turnTo(target), { "aria-label": name, id, disabled: target < 1 || target > last || target === page });
  const pager = last > 1 && html("div.pager", {},
    html("span.quiet", {}, `${figure(start + 1)}–${figure(start + shown.length)} of ${figure(items.length)} ${noun}`),
    to("«", 1, "First page"), to("‹", page - 1, "Previous page", "previous-page"),
    to("›", page + 1, "Next page", "next-page"), to("»", last, "Last page"));
  return [shown, pager];
}
