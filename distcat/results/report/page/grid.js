// A grid of any length that scrolls with the window. Only the rows in and near the window are in the page.

const GAP = 8;
const OVERSCAN = 300; // pixels above and below the window
let shownGrid; // A view has one at most.

// `make(item, index)` gives a cell. The element with `data-item`, which may be the cell, takes the focus.
function grid(selector, items, { label, narrowest, heightFor, gap = GAP, make, isOneStop }) {
  const node = html(`${selector}.grid`, { role: "list", "aria-label": label }), cells = new Map();
  let columns, width, height;
  const stopOf = (cell) => cell.querySelector("[data-item]");

  function layOut() {
    columns = Math.max(Math.floor((node.clientWidth + gap) / (narrowest + gap)), 1);
    width = (node.clientWidth + gap) / columns - gap;
    height = heightFor(width);
    node.style.height = `${Math.max(Math.ceil(items.length / columns) * (height + gap) - gap, 0)}px`;
    cells.forEach(position);
  }

  function position(cell, index) {
    const left = (index % columns) * (width + gap), top = Math.floor(index / columns) * (height + gap);
    cell.style.cssText = `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`;
  }

  function add(index) {
    const cell = make(items[index], index), next = Math.min(...[...cells.keys()].filter((other) => other > index));
    filled(cell, { role: "listitem", "aria-posinset": index + 1, "aria-setsize": items.length, focusin: () => makeCurrent(index) }, []);
    stopOf(cell).tabIndex = isOneStop && index !== self.current ? -1 : 0;
    position(cell, index);
    cells.set(index, node.insertBefore(cell, cells.get(next) ?? null));
  }

  function makeCurrent(index) {
    self.current = index;
    if (isOneStop) cells.forEach((cell, at) => { stopOf(cell).tabIndex = at === index ? 0 : -1; });
  }

  const rowAt = (y) => Math.max(Math.floor((y - node.getBoundingClientRect().top) / (height + gap)), 0);

  // The current cell stays, wherever it is, so that it keeps the focus.
  function draw() {
    const first = rowAt(-OVERSCAN) * columns, end = Math.min((rowAt(innerHeight + OVERSCAN) + 1) * columns, items.length);
    for (const [index, cell] of cells) {
      if ((index >= first && index < end) || index === self.current) continue;
      cells.delete(index);
      cell.remove();
    }
    for (let index = first; index < end; index++) if (!cells.has(index)) add(index);
    if (items.length && !cells.has(self.current)) add(self.current);
  }

  function focus(index, options) {
    if (!items.length) return;
    makeCurrent(clamp(index, 0, items.length - 1));
    draw();
    stopOf(cells.get(self.current)).focus(options);
  }

  const hasFocus = () => node.contains(document.activeElement);
  const firstInSight = () => (rowAt(0) + (rowAt(0) > 0)) * columns;
  const step = (x, y) => focus(hasFocus() ? self.current + x + y * columns : firstInSight());
  const self = { node, items, cells, current: 0, layOut, draw, focus, step, hasFocus };
  shownGrid = self;
  return node;
}

addEventListener("scroll", () => shownGrid?.draw(), { passive: true });
// Also when a scroll bar comes or goes.
new ResizeObserver(() => requestAnimationFrame(() => { shownGrid?.layOut(); shownGrid?.draw(); })).observe(byId("top"));
addEventListener("resize", () => shownGrid?.draw());
