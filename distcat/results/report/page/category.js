// One category: its images, the nearest others, and why they are together.

let isWhyOpen = false;

function reasons({ typical, doubtful }) {
  const box = html("details.reasons", { open: isWhyOpen, toggle: fill }, html("summary", {}, "Why they are here"));
  function fill() {
    isWhyOpen = box.open;
    box.replaceChildren(box.firstChild, ...(box.open ? [
      quiet("The typical and the doubtful members, each on the left of its best match. ", linesSwitch()),
      html("div", {}, typical.map((image) => whyFigure(image, "typical")), doubtful.map((image) => whyFigure(image, "doubtful"))),
    ] : []));
    shownGrid?.draw();
  }
  return box;
}

function categoryView(id) {
  const category = categories.find(Number(id));
  if (!category?.size) return null;
  const shown = showcase(category), near = nearest(category).slice(0, 6), { moved, placed } = ranked(category);
  const place = categories.shown.indexOf(category), copies = category.size - category.members.length, field = nameField(category);
  const step = (label, key, other) => command(label, key, () => { location.hash = `category/${other.id}`; }, { disabled: !other });
  const latest = () => categories.find(category.id);
  return [
    heading(field, [category.numbers.length > 0 && `no. ${category.numbers[0]} · `, counted(category.size, "image"),
      copies > 0 && `, with ${counted(copies, "duplicate")} stacked under the copy to keep`],
    command("Rename", "r", () => field.focus()),
    command("Merge into…", "g", () => merge(latest())),
    command("Split…", "x", () => split(latest())),
    command("Discard category", "Shift+D", () => discardCategory(latest())),
    html("span.actions", {}, step("‹ Previous", "p", categories.shown[place - 1]), step("Next ›", "n", categories.shown[place + 1]))),
    near.length > 0 && html("div.near", {}, html("span.quiet", {}, "Nearest"), near.map(([other]) => categoryChip(other))),
    reasons(shown),
    gallery(moved.concat(placed), "By confidence, the surest first", { isDoubtful: (image) => shown.doubtful.includes(image) }),
  ];
}

const categoryChip = (category) =>
  html("a.chip", { href: `#category/${category.id}` }, thumbnail(showcase(category).typical[0]), html("bdi.name", {}, nameOf(category)));
