// The first view: the account of files, then a card for each category.

const CARD_FOOT = 88; // pixels, below the typical members
let search = "";

function card(category) {
  const { typical, doubtful } = showcase(category), href = `#category/${category.id}`;
  return html("div.card", {},
    html("a.pictures", { href, "data-item": category.id, "aria-label": `${nameOf(category)}, ${counted(category.size, "image")}` },
      html("span.typical", {}, typical.map(thumbnail)),
      html("span.doubtful", {}, doubtful.length > 0 && html("small"), doubtful.map(thumbnail))),
    html("div.foot", {}, nameField(category), html("span.quiet", {}, counted(category.size, "image"))));
}

function overviewView() {
  const results = html("div");

  function fill() {
    const text = search.trim(), found = categories.shown.filter((category) => isCalled(category, text));
    const cards = grid("div.cards", found, { label: "Categories", narrowest: 250, gap: 16, heightFor: (width) => width * 2 / 3 + CARD_FOOT, make: card });
    results.replaceChildren(...(text ? [otherSearches(text, found.length)] : []), cards);
  }

  const finder = html("input", {
    id: "find", type: "search", value: search, "aria-label": "Find",
    placeholder: source.isLive ? "Find a name, a path or words  /" : "Find a name or a path  /",
    input: () => {
      search = finder.value;
      fill();
      shownGrid.layOut();
      shownGrid.draw();
    },
    keydown: (event) => {
      if (event.isComposing || !["Enter", "ArrowDown", "Escape"].includes(event.key)) return;
      event.preventDefault();
      if (event.key === "Escape") {
        byId("view").focus({ preventScroll: true });
        clearSearch();
      } else if (shownGrid.items.length) shownGrid.focus(0);
      else results.querySelector("a")?.click();
    },
  });
  fill();
  const hint = ["Open a card to review it, or click its name to rename it.", categories.shown.some(isSuggested) && " Names in italics are suggestions."];
  return [accountOfFiles(), heading(counted(categories.shown.length, "category", "categories"), hint, finder), results];
}

function clearSearch() {
  search = "";
  render();
}
