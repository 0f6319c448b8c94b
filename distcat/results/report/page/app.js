// Which view is shown, and the keyboard.

const VIEWS = { overview: overviewView, map: mapView, duplicates: duplicatesView, strays: straysView, files: filesView, category: categoryView };
const items = () => [...document.querySelectorAll(".items [data-item]")];
let held = false, shownRoute = {}, overviewAddress = "";

// #view, #view/id, and either with ?page
function route() {
  const [address, page] = location.hash.slice(1).split("?"), [view, id] = address.split("/");
  return { address, view: Object.hasOwn(VIEWS, view) ? view : "overview", id: Number(id), page: parseInt(page) || 1 };
}

function turnTo(page) {
  location.hash = `${route().address}?${page}`;
}

function holdingView(work) {
  held = true;
  work();
  held = false;
}

function render() {
  const count = draft.edits.length, { view, id } = route();
  Object.assign(byId("save"), { disabled: !canSave(), textContent: count ? `${draft.saved ? "Saved" : "Save"} ${counted(count, "edit")}` : "Save edits" });
  byId("undo").disabled = !count;
  byId("redo").disabled = !draft.undone.length;
  if (held) return;
  const place = items().indexOf(document.activeElement);
  document.activeElement.closest(".rename")?.blur();
  sight.disconnect();
  const content = VIEWS[view](id);
  if (!content) return location.replace("#");
  byId("view").replaceChildren(...content.flat(2).filter(Boolean));
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.view === (view === "category" ? "overview" : view) ? "page" : null;
  }
  if (place >= 0) items().slice(0, place + 1).at(-1)?.focus({ preventScroll: true });
}

function navigate() {
  const from = shownRoute, to = (shownRoute = route());
  document.querySelector("dialog[open]")?.close();
  if (from.address !== to.address) selection.clear();
  if (to.view === "overview") overviewAddress = location.hash;
  byId("view").focus({ preventScroll: true });
  render();
  scrollTo(0, 0);
  if (from.view === "category" && to.view !== "category") items().find((item) => Number(item.dataset.item) === from.id && !item.matches(".tile"))?.focus();
}

// To the nearest item in that direction. Left and right follow the reading order, except on the map.
function arrow(x, y) {
  const all = items(), place = all.indexOf(document.activeElement);
  const centre = (item) => { const box = item.getBoundingClientRect(); return [box.x + box.width / 2, box.y + box.height / 2]; };
  if (place < 0) return (all.find((item) => item.getBoundingClientRect().top > 60) ?? all.at(-1))?.focus();
  if (x && route().view !== "map") return all[place + x]?.focus();
  const [x0, y0] = centre(all[place]);
  const ahead = all.map((item) => {
    const [x1, y1] = centre(item), along = (x1 - x0) * x + (y1 - y0) * y;
    return { item, cost: along > 4 && along + 2 * Math.abs((x1 - x0) * y + (y1 - y0) * x) };
  });
  const next = ahead.filter(({ cost }) => cost).sort((a, b) => a.cost - b.cost)[0];
  next ? next.item.focus() : scrollBy(0, 120 * y);
}

function shortcut(event) {
  const card = event.target.closest(".card"), press = (id) => () => byId(id)?.click();
  if (event.ctrlKey || event.metaKey) return { z: event.shiftKey ? redo : undo, y: redo, s: save }[event.key.toLowerCase()];
  if (/^[1-5]$/.test(event.key)) return () => document.querySelectorAll("nav a")[event.key - 1].click();
  const arrows = { ArrowLeft: () => arrow(-1, 0), ArrowRight: () => arrow(1, 0), ArrowUp: () => arrow(0, -1), ArrowDown: () => arrow(0, 1) };
  return {
    ...(items().length ? arrows : {}),
    Enter: event.target === card && (() => card.firstChild.click()),
    " ": event.target.matches(".tile") && (() => event.target.dispatchEvent(new MouseEvent("click", { shiftKey: event.shiftKey }))),
    Escape: () => { if (selection.size) { selection.clear(); render(); } else if (route().view !== "overview") location.hash = overviewAddress; },
    "/": () => (byId("find") ? byId("find").focus() : pick({ title: "Go to…", text: "", hint: "Type to find a category", options: categories.shown },
      (category) => { location.hash = `category/${category.id}`; })),
    "?": press("keys"), "]": press("next-page"), "[": press("previous-page"),
    r: () => (card ?? document.querySelector("h1"))?.querySelector(".rename")?.focus(),
    g: card ? () => merge(categories.find(Number(card.dataset.item))) : press("merge"),
    n: press("next"), p: press("previous"), a: press("select-all"), m: press("move"), c: press("copy"),
    u: event.shiftKey ? redo : undo, s: save,
  }[event.key.length === 1 ? event.key.toLowerCase() : event.key];
}

function onKey(event) {
  // A dialog that has just closed can keep the focus until the next frame is drawn.
  const isTyping = event.target.matches("input") && !event.target.closest("dialog");
  if (event.altKey || event.defaultPrevented || isTyping || document.querySelector("dialog[open]")) return;
  const action = shortcut(event);
  if (!action) return;
  event.preventDefault();
  action();
}

loadImages().then(() => {
  groupCopies();
  readDraft();
  stored(offerEarlierDrafts);
  if (RUN.weak) notice("The structure is weak: many images fit their category poorly. Read these categories as rough groups.");
  if (RUN.notInForce.length) {
    notice(html("details", {}, html("summary", {}, "Some earlier edits are kept, but are not in force."),
      html("ul", {}, RUN.notInForce.map((text) => html("li", {}, text)))));
  }
  const clicks = { undo, redo, save, keys: () => byId("help").showModal(), "copy-command": () => copyText(byId("command").textContent, "the command") };
  for (const [id, click] of Object.entries(clicks)) byId(id).addEventListener("click", click);
  for (const dialog of document.querySelectorAll("dialog")) dialog.setAttribute("closedby", "any");
  addEventListener("keydown", onKey);
  addEventListener("hashchange", navigate);
  navigate();
});
