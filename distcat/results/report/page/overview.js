// The first view: the account of files, then a card for each category.

const CARDS = 60;
let search = "";

function accountOfFiles() {
  const { files, used, copies, skipped, failed } = RUN.account;
  const why = ({ reasons }) => reasons.slice(0, 2).map(([reason]) => reason).join("; ") + (reasons.length > 2 ? "; …" : "");
  const parts = [
    ["used", used, copies ? `with ${counted(copies, "duplicate")}` : "", copies ? "#duplicates" : "#"],
    ["skipped", skipped.count, why(skipped), "#files"],
    ["failed", failed.count, why(failed), "#files"],
  ];
  return html("section.account", { "aria-label": "Account of files" },
    html("div.total", {}, html("b", {}, figure(files)), files === 1 ? " file found" : " files found"),
    parts.map(([status, count, reasons, href]) =>
      html(count ? `a.${status}` : "a.skipped", { href, title: reasons }, html("b", {}, figure(count)), ` ${status}`, html("small", {}, reasons))),
    html("div.bar", {}, parts.map(([status, count]) => count > 0 && html(`i.${status}`, { style: `flex-grow: ${count}` }))));
}

function card(category) {
  const { typical, doubtful } = showcase(category), href = `#category/${category.id}`;
  return html("article.card", { tabindex: 0, "data-item": category.id, "aria-label": nameOf(category) },
    html("a.pictures", { href, tabindex: -1, "aria-label": "Open" },
      html("span.typical", {}, typical.map(thumbnail)),
      html("span.doubtful", {}, doubtful.length > 0 && html("small", {}, "least sure"), doubtful.map(thumbnail))),
    html("footer", {}, nameField(category), html("a.quiet", { href, tabindex: -1 }, counted(category.size, "image"))));
}

function overviewView() {
  const cards = html("div.cards.items"), pages = html("div");
  function fill() {
    const found = categories.shown.filter((category) => nameOf(category).toLowerCase().includes(search.toLowerCase()));
    const [shown, pager] = paged(found, CARDS, "categories");
    cards.replaceChildren(...(shown.length ? shown.map(card) : [html("p.quiet", {}, "No category has such a name.")]));
    pages.replaceChildren(pager || "");
  }
  fill();
  const finder = html("input", {
    id: "find", type: "search", value: search, placeholder: "Find a category  /", "aria-label": "Find a category",
    input: () => { search = finder.value; fill(); },
    keydown: (event) => {
      if (!["Enter", "ArrowDown"].includes(event.key)) return;
      event.preventDefault();
      cards.firstChild.focus();
    },
  });
  return [accountOfFiles(),
    html("div.heading", {}, html("h1", {}, counted(categories.shown.length, "category", "categories")),
      html("span.quiet.grow", {}, "Open a card to review it, or click its name to rename it.",
        categories.shown.some(isSuggested) && " Names in italics are suggestions."), pages, finder),
    cards];
}
