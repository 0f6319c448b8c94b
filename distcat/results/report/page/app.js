// Which view is shown, when it is drawn again, and where a person was in it.

const VIEWS = {
  overview: overviewView, category: categoryView, map: mapView, duplicates: duplicatesView, copies: copiesView, strays: straysView,
  files: filesView, discarded: discardedView, history: historyView, path: pathView,
  ...(source.isLive && { words: wordsView, like: likeView, label: labelView }),
};
const TABS = { category: "overview", path: "overview", words: "overview", copies: "duplicates" };
const places = new Map(); // By hash.
let shownHash, hasNavigated = false, isPointerDown = false, isRefreshDue = false;

// #view, #view/argument, and either with ?page
function route() {
  const [address, page] = location.hash.slice(1).split("?"), [view, argument = ""] = address.split("/");
  const text = new URLSearchParams(`text=${argument.replaceAll("+", "%2B")}`).get("text"); // which takes any stray %
  return { address, view: Object.hasOwn(VIEWS, view) ? view : "overview", argument: text, page: parseInt(page) || 1 };
}

function turnTo(page) {
  location.hash = `${route().address}?${page}`;
}

function showTitle(title) {
  byId("title").textContent = title;
  document.title = `${title} · distcat`;
}

// A dialog that has just closed can keep the focus until the next frame is drawn.
const isTyping = () => document.activeElement.matches("input:not([type=checkbox], dialog:not([open]) *)");

function placeNow() {
  const focused = byId("view").contains(document.activeElement) ? document.activeElement : null;
  return {
    scroll: scrollY, index: shownGrid?.current ?? 0, item: shownGrid?.items[shownGrid.current],
    isInGrid: shownGrid?.hasFocus() || byId("viewer").open, href: focused?.getAttribute("href"), key: focused?.dataset.key,
  };
}

function returnTo({ scroll, index, item, isInGrid, href, key }) {
  shownGrid?.layOut();
  scrollTo(0, scroll);
  if (shownGrid) {
    // A card is found again wherever an edit has put it. An image that was edited leaves its place to the next.
    const moved = item?.members ? shownGrid.items.indexOf(categories.find(item.id)) : -1;
    shownGrid.current = clamp(moved < 0 ? index : moved, 0, Math.max(shownGrid.items.length - 1, 0));
    shownGrid.draw();
  }
  if (document.querySelector("dialog[open]")) return;
  if (isInGrid && shownGrid?.items.length) return shownGrid.focus(shownGrid.current, { preventScroll: true });
  const again = href ? [...byId("view").querySelectorAll("a")].find((one) => one.getAttribute("href") === href) : key && keyed(byId("view"), key);
  (again || (document.activeElement === document.body && byId("view")) || null)?.focus({ preventScroll: true });
}

function render(place = placeNow()) {
  const { view, argument } = route();
  isRefreshDue = false;
  shownGrid = null;
  const content = VIEWS[view](argument);
  if (!content) {
    history.replaceState(null, "", "#");
    return navigate();
  }
  byId("view").replaceChildren(...content.flat(2).filter(Boolean));
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.view === (TABS[view] ?? view) ? "page" : null;
  returnTo(place);
}

// After the categories have changed. The view is not rebuilt under a click that is on its way, or under typing.
function refresh() {
  source.showState();
  notice("not in force", RUN.notInForce.length > 0
    && ["Some earlier edits are kept, but are not in force. ", link("#history", "History"), " lists them."]);
  if (isPointerDown || (isTyping() && byId("view").contains(document.activeElement))) isRefreshDue = true;
  else if (shownHash === location.hash) render();
}

function navigate() {
  if (shownHash === location.hash) return;
  if (shownHash !== undefined) places.set(shownHash, placeNow());
  hasNavigated = shownHash !== undefined;
  shownHash = location.hash;
  byId("viewer").onclose = null;
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
  selection.clear();
  byId("view").focus({ preventScroll: true });
  render(places.get(shownHash) ?? { scroll: 0, index: 0 });
}

async function goBack(step) {
  selection.clear();
  await step();
  if (byId("viewer").open) byId("viewer").redraw();
}

const undo = () => goBack(source.undo), redo = () => goBack(source.redo);

function listen() {
  const refreshIfDue = () => setTimeout(() => isRefreshDue && refresh());
  for (const [id, click] of Object.entries({ undo, redo, keys: () => byId("help").showModal() })) byId(id).addEventListener("click", click);
  for (const dialog of document.querySelectorAll("dialog")) dialog.setAttribute("closedby", "any");
  // A link to the view that lies under the viewer changes no address.
  byId("viewer").addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && byId("viewer").close());
  addEventListener("pointerdown", ({ button }) => { isPointerDown = button === 0; });
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => { isPointerDown = false; refreshIfDue(); });
  addEventListener("focusout", refreshIfDue);
  addEventListener("keydown", onKey);
  addEventListener("hashchange", navigate);
}

history.scrollRestoration = "manual";
showTitle(byId("title").textContent);
source.open().then(() => {
  if (RUN.weak) notice("weak", "The structure is weak: many images fit their category poorly. Read these categories as rough groups.");
  listen();
  refresh();
  navigate();
});
