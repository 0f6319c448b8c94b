// Images to look at, select and edit. A click only looks. The tick, Space, or a click with Shift or Ctrl selects.

const TILES = 20_000; // to a page. Browsers limit a page's height.
const STRAYS = 480;

function valueMark(image, { scoreOf = confidenceOf, isDoubtful }) {
  if (wasMoved(image)) return html("span.tag.moved", {}, "placed");
  return html(isDoubtful?.(image) ? "span.tag.doubtful" : "span.tag", {}, share(scoreOf(image)));
}

function copiesMark(image) {
  const keeper = images.keeper[image], copies = copiesOf.get(keeper)?.length;
  return copies && html("a.tag", { href: `#copies/${keeper}`, tabindex: -1, title: "Show every copy" }, `×${copies + 1}`);
}

const likeCommand = (chosen) => source.isLive && command("More like this", "l", () => {
  if (chosen() === undefined) toast("Select an image first, or go to one with the arrow keys.");
  else location.hash = `like/${chosen()}`;
});

// `options` may have `scoreOf`, `isDoubtful`, `captionOf` and `areDiscarded`.
function gallery(list, order, options = {}) {
  const [shown, pager] = paged(list, TILES, "pictures"), count = html("span.quiet.grow");
  let anchor = 0;
  const chosen = () => (selection.size ? [...selection] : shownGrid.hasFocus() ? [shown[shownGrid.current]] : []);

  function select(some, state) {
    for (const image of some) state ? selection.add(image) : selection.delete(image);
    shownGrid.cells.forEach((cell, at) => { cell.querySelector("input").checked = selection.has(shown[at]); });
    count.replaceChildren(...(selection.size
      ? [html("b.selected", {}, `${figure(selection.size)} selected `), button("Clear", () => select([...selection], false))] : [order]));
  }

  function toggle(at, event) {
    if (event.shiftKey) select(shown.slice(Math.min(anchor, at), Math.max(anchor, at) + 1), true);
    else select([shown[at]], !selection.has(shown[at]));
    shownGrid.focus(anchor = at, { preventScroll: true });
  }

  const look = (at) => view(shown, at, {
    onSelect: (image) => select([image], !selection.has(image)),
    onClose: (image) => shownGrid?.focus(shownGrid.items.includes(image) ? shownGrid.items.indexOf(image) : at),
  });

  function tile(image, at) {
    const picture = html("div.picture", {
      role: "button", "data-item": image, "aria-label": `Image ${at + 1}`,
      click: (event) => (event.shiftKey || event.ctrlKey || event.metaKey ? toggle(at, event) : look(at)),
      keydown: (event) => {
        if (![" ", "Enter"].includes(event.key)) return;
        event.preventDefault();
        event.key === " " ? toggle(at, event) : look(at);
      },
      mouseenter: async () => { picture.title = (await details(image)).path; },
    }, thumbnail(image));
    const tick = html("input", { type: "checkbox", tabindex: -1, checked: selection.has(image), "aria-label": `Select image ${at + 1}`, click: (event) => toggle(at, event) });
    return html("div.tile", {}, picture, valueMark(image, options), tick, copiesMark(image),
      options.captionOf && html("small.name", {}, options.captionOf(image)));
  }

  const heightFor = (width) => width + (options.captionOf ? 22 : 0);
  const tiles = grid("div.tiles", shown, { label: order, narrowest: innerWidth < 600 ? 88 : 124, heightFor, make: tile, isOneStop: true });
  select([], true);
  const all = command("Select all", "a", () => select(shown, selection.size < shown.length));
  // The buttons leave the focus on the image that they are for.
  const toolbar = html("div.toolbar.sticky", { mousedown: (event) => event.target.matches("button") && event.preventDefault() },
    all, imageCommands(chosen, options), likeCommand(() => chosen()[0]), count, pager());
  return [toolbar, tiles, pager()];
}

const inCategory = (image) => categoryLink(categoryOf(image));

function straysView() {
  const kept = keptCopies().filter((image) => !isDiscarded(image)).sort((a, b) => images.outlier[b] - images.outlier[a]);
  const strays = [...kept.slice(0, Math.min(STRAYS, Math.ceil(kept.length / 10)))];
  return [
    heading("Strays", `The ${figure(strays.length)} of ${counted(kept.length, "picture")} least like the rest. The table has every image's outlier score.`),
    gallery(strays, "By outlier score, the highest first", { scoreOf: outlierScoreOf, captionOf: inCategory }),
  ];
}

function discardedView() {
  const list = [...keptCopies().filter(isDiscarded)].sort((a, b) => categoryOf(a).id - categoryOf(b).id);
  const about = "They stay in the table, marked, and are left out of exports. No file is deleted.";
  return [heading("Discarded", list.length ? `${counted(list.length, "picture")}. ${about}` : "No image is discarded."),
    list.length > 0 && gallery(list, "By category", { captionOf: inCategory, areDiscarded: true })];
}
