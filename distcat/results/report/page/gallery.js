// Pages of images to select and move, with a panel on the one in hand: a category's view, and the strays'.

const TILES = 48;
const STRAYS = 480;
const selection = new Set();
const share = (value) => value.toFixed(2);
const categoryLink = (category) => html("a", { href: `#category/${category.id}` }, html("bdi", {}, nameOf(category)));

// The image beside its best match, with lines between the features that agree.
function whyFigure(image, label) {
  const match = images.match[image];
  if (match < 0) return html("p.quiet", {}, "No other image matches this one.");
  const drawing = svg("svg", { viewBox: "0 0 328 160", role: "img", "aria-label": "The image and its best match" });
  const caption = html("figcaption", {}, label && html(`span.tag.${label}`, {}, label));
  return whenSeen(html("figure.why", {}, drawing, caption), async () => {
    const [agreement, ...pair] = await Promise.all([agreementOf(image), details(image), details(match)]);
    const boxes = pair.map(({ width, height, jpeg }, side) => {
      if (!jpeg) width = height = 1;
      const scale = 160 / Math.max(width, height), box = { width: width * scale, height: height * scale };
      Object.assign(box, { x: side ? 168 : 160 - box.width, y: 80 - box.height / 2 });
      drawing.append(svg("image", { ...box, href: thumbnailUrl(jpeg), preserveAspectRatio: "none" }));
      return box;
    });
    for (const line of agreement?.lines ?? []) {
      const [[x1, y1], [x2, y2]] = boxes.map((box, side) =>
        [box.x + box.width * line[2 * side] / 1000, box.y + box.height * line[2 * side + 1] / 1000]);
      drawing.append(svg("g", { color: `hsl(${(line[0] + line[1]) * 0.25} 95% 58%)` },
        svg("line", { x1, y1, x2, y2 }), svg("circle", { cx: x1, cy: y1, r: 2 }), svg("circle", { cx: x2, cy: y2, r: 2 })));
    }
    const drawn = agreement?.lines.length < agreement?.count ? ` (the best ${agreement.lines.length} drawn)` : "";
    caption.append("Best match: ", html("bdi", { title: pair[1].path }, fileName(pair[1].path)), ", ",
      ...(categoryOf(match) === categoryOf(image) ? ["in the same category"] : ["in ", categoryLink(categoryOf(match))]),
      agreement ? `. ${counted(agreement.count, "feature agrees", "features agree")}${drawn}.` : ".");
  });
}

function pathLine(image, describe) {
  return whenSeen(html("div.path"), async (line) => {
    const known = await details(image), size = known.bytes < 1e6 ? `${Math.ceil(known.bytes / 1e3)} kB` : `${(known.bytes / 1e6).toFixed(1)} MB`;
    line.append(html("code", {}, known.path), html("p.quiet", {}, known.jpeg ? `${known.width} × ${known.height}` : "No picture",
      known.bytes > 0 && ` · ${size}`, describe, " ", button("Copy path", () => copyText(known.path, "the path"))));
  });
}

function inspect(panel, image) {
  const copies = copiesOf.get(image)?.length;
  panel.replaceChildren(whyFigure(image), pathLine(image, copies && ` · ${counted(copies, "copy", "copies")}`),
    html("dl", {},
      html("dt", {}, "Category"), html("dd", {}, categoryLink(categoryOf(image))),
      html("dt", {}, "Confidence"), html("dd", {}, wasMoved(image) ? "placed by you" : share(confidenceOf(image))),
      html("dt", {}, "Outlier score"), html("dd", {}, share(images.outlier[image] / 1e4))));
}

function gallery(list, order, valueOf, isDoubtful) {
  const [shown, pager] = paged(list, TILES, "pictures");
  const panel = html("aside.inspector", { "aria-label": "The image in hand" });
  let anchor = 0, inHand = shown[0];
  const chosen = () => (selection.size ? [...selection] : [inHand]);
  const controls = {
    all: button("Select page", () => select(shown, !shown.every((image) => selection.has(image))), { id: "select-all", title: "A" }),
    copy: button("Copy paths", async () =>
      copyText((await pathsOf(chosen())).join("\n"), counted(chosen().length, "path")), { id: "copy", title: "C" }),
    move: button("Move…", () => move(chosen()), { id: "move", title: "M" }),
  };

  function select(some, state) {
    for (const image of some) state ? selection.add(image) : selection.delete(image);
    tiles.forEach((tile, at) => tile.setAttribute("aria-selected", selection.has(shown[at])));
    controls.move.textContent = selection.size ? `Move ${figure(selection.size)} selected…` : "Move…";
    controls.move.classList.toggle("primary", selection.size > 0);
  }

  const tiles = shown.map((image, at) => {
    const copies = copiesOf.get(image)?.length;
    const tile = html("div.tile", {
      role: "option", tabindex: at ? -1 : 0, "data-item": image,
      focus: () => {
        tiles.forEach((other) => { other.tabIndex = other === tile ? 0 : -1; });
        if (inHand !== image) inspect(panel, inHand = image);
      },
      click: (event) => {
        if (event.shiftKey) select(shown.slice(Math.min(anchor, at), Math.max(anchor, at) + 1), true);
        else select([image], !selection.has(image));
        anchor = at;
      },
    }, thumbnail(image), html("span.marks", {},
      wasMoved(image) ? html("span.tag.moved", {}, "moved") : html(isDoubtful(image) ? "span.tag.doubtful" : "span.tag", {}, share(valueOf(image))),
      copies && html("span.tag", {}, `×${copies + 1}`)));
    return whenSeen(tile, async () => { tile.title = (await details(image)).path; });
  });
  select([], true);
  inspect(panel, inHand);
  return html("div.gallery", {},
    html("div", {},
      html("div.toolbar", {}, Object.values(controls), html("span.quiet.grow", {}, order), pager),
      html("div.tiles.items", { role: "listbox", "aria-multiselectable": "true", "aria-label": order }, tiles)),
    panel);
}

function categoryView(id) {
  const category = categories.find(id);
  if (!category?.size) return null;
  const { typical, doubtful } = showcase(category), near = nearest(category).slice(0, 6);
  const place = categories.shown.indexOf(category), copies = category.size - category.members.length;
  const step = (label, other, id) => button(label, () => { location.hash = `category/${other.id}`; }, { id, disabled: !other });
  return [
    html("div.heading", {}, html("h1", {}, nameField(category)),
      html("span.quiet.grow", {}, category.parts.length > 0 && `no. ${category.parts[0]} · `, counted(category.size, "image"),
        copies > 0 && `, with ${counted(copies, "duplicate")} stacked under the copy to keep`),
      button("Merge into…", () => merge(categories.find(id)), { id: "merge", title: "G" }),
      step("‹ Previous", categories.shown[place - 1], "previous"), step("Next ›", categories.shown[place + 1], "next")),
    near.length > 0 && html("div.near", {}, html("span.quiet", {}, "Nearest"), near.map(([other]) =>
      html("a.chip", { href: `#category/${other.id}` }, thumbnail(showcase(other).typical[0]), html("bdi.name", {}, nameOf(other))))),
    gallery(membersOf(category), "By confidence, the surest first", confidenceOf, (image) => doubtful.includes(image)),
    html("h2", {}, "Why they are here"),
    html("p.quiet", {}, "The typical and the doubtful members, each on the left of its best match. Lines join features that agree in look and in place."),
    html("div.reasons", {}, typical.map((image) => whyFigure(image, "typical")), doubtful.map((image) => whyFigure(image, "doubtful"))),
  ];
}

function straysView() {
  const kept = images.keeper.filter((keeper, image) => keeper === image).sort((a, b) => images.outlier[b] - images.outlier[a]);
  const strays = [...kept.slice(0, Math.min(STRAYS, Math.ceil(kept.length / 10)))];
  return [
    html("div.heading", {}, html("h1", {}, "Strays"), html("span.quiet", {},
      `The ${figure(strays.length)} of ${counted(kept.length, "picture")} least like the rest. The table has every image's outlier score.`)),
    gallery(strays, "By outlier score, the highest first", (image) => images.outlier[image] / 1e4, () => false),
  ];
}
