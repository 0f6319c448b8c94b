// The keyboard. Most keys press the button that has them as its `data-key`, in the dialog or else in the view.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const keyed = (scope, key) => [...scope.querySelectorAll("button[data-key]:enabled")].find((one) => one.dataset.key === key);

function keyOf(event) {
  if (/^[a-z]$/i.test(event.key)) return event.shiftKey ? `Shift+${event.key.toUpperCase()}` : event.key.toLowerCase();
  return { " ": "Space", "=": "+" }[event.key] ?? event.key;
}

// To the nearest category in that direction.
function stepOnMap(x, y) {
  const all = [...document.querySelectorAll(".map a")], from = all.find((node) => node === document.activeElement);
  if (!from) return all[0]?.focus();
  const centre = (node) => ["cx", "cy"].map((name) => Number(node.querySelector("circle").getAttribute(name)));
  const [x0, y0] = centre(from);
  const ahead = all.map((node) => {
    const [x1, y1] = centre(node), along = (x1 - x0) * x + (y1 - y0) * y;
    return { node, cost: along > 4 && along + 2 * Math.abs((x1 - x0) * y + (y1 - y0) * x) };
  });
  ahead.filter(({ cost }) => cost).sort((a, b) => a.cost - b.cost)[0]?.node.focus();
}

function escape() {
  if (selection.size) {
    selection.clear();
    render();
  } else if (route().view === "overview") {
    if (search) clearSearch();
  } else if (["copies", "like", "path", "words"].includes(route().view) && hasNavigated) history.back();
  else location.hash = "";
}

function find() {
  if (route().view !== "overview") history.pushState(null, "", "#");
  navigate();
  byId("find").focus();
  byId("find").select();
}

function cardShortcuts(card) {
  const category = categories.find(Number(card.querySelector("[data-item]").dataset.item));
  return { r: () => card.querySelector(".rename").focus(), g: () => merge(category), x: () => split(category), "Shift+D": () => discardCategory(category) };
}

function viewShortcut(key, target) {
  const tab = /^[1-9]$/.test(key) && document.querySelectorAll("nav a")[key - 1], card = target.closest(".card");
  if (tab) return () => tab.click();
  if (ARROWS[key] && shownGrid) return () => shownGrid.step(...ARROWS[key]);
  if (ARROWS[key] && route().view === "map") return () => stepOnMap(...ARROWS[key]);
  return {
    ...(card && cardShortcuts(card)),
    ...(shownGrid && { Home: () => shownGrid.focus(0), End: () => shownGrid.focus(Infinity) }),
    Escape: escape, "/": find, "?": () => byId("help").showModal(), s: () => byId("save")?.click(),
  }[key];
}

function shortcut(event, dialog) {
  const key = keyOf(event), canUndo = !dialog || dialog.id === "viewer";
  if (event.ctrlKey || event.metaKey) return canUndo && { z: undo, "Shift+Z": redo, y: redo, s: !source.isLive && (() => byId("save").click()) }[key];
  if (canUndo && ["u", "Shift+U"].includes(key)) return key === "u" ? undo : redo;
  if (key === "Space" && event.target.matches("button, input, summary")) return null; // It presses that one.
  const control = keyed(dialog ?? byId("view"), key);
  return control ? () => control.click() : !dialog && viewShortcut(key, event.target);
}

function onKey(event) {
  if (event.altKey || event.defaultPrevented || isTyping()) return;
  const action = shortcut(event, [...document.querySelectorAll("dialog[open]")].at(-1));
  if (!action) return;
  event.preventDefault();
  action();
}
