// The groups of copies, and one group with all its members.

const GROUPS = 24;
const GLIMPSED = 6; // members of each group, in the list of groups
const COPIES = 120; // to a page

// Identical files are one image, and so have one row.
function kindOfCopy(image) {
  const keeper = images.keeper[image];
  return image === keeper ? "The copy to keep" : images.row[image] === images.row[keeper] ? "Identical" : "Altered";
}

const groupOf = (keeper) => [keeper, ...copiesOf.get(keeper)];
const compare = (keeper, at) => view(groupOf(keeper), at, { isBeside: true });

function copyCard(image) {
  const keeper = images.keeper[image], kind = kindOfCopy(image);
  const tone = { "The copy to keep": "typical", Identical: "plain", Altered: "doubtful" }[kind];
  const facts = whenFree(html("div.path"), async (line) => {
    const known = await details(image);
    line.append(html("code", {}, known.path), quiet(sizeOf(known)));
  });
  return html("div.copy", {},
    html("button.frame", { click: () => compare(keeper, groupOf(keeper).indexOf(image)), title: "Compare side by side" },
      thumbnail(image), html(`span.tag.${tone}`, {}, kind)), facts);
}

function aboutGroup(keeper) {
  const kinds = Map.groupBy(copiesOf.get(keeper), kindOfCopy);
  const extras = [...kinds].map(([kind, copies]) => `${figure(copies.length)} ${kind.toLowerCase()}`).join(" and ");
  return ["In ", categoryLink(categoryOf(keeper)), isDiscarded(keeper) && ", discarded", `. Extra: ${extras}.`];
}

const groupCommands = (keeper) =>
  [button("Side by side", () => compare(keeper, 1)), button("Copy the extras' paths", () => copyPaths(copiesOf.get(keeper)))];

function duplicateGroup(keeper) {
  const members = groupOf(keeper), all = `#copies/${keeper}`;
  return html("section.group", {},
    html("div.toolbar", {}, link(all, html("b", {}, counted(members.length, "copy", "copies"))),
      html("span.quiet.grow", {}, aboutGroup(keeper)), groupCommands(keeper)),
    html("div.copies", {}, members.slice(0, GLIMPSED).map(copyCard)),
    members.length > GLIMPSED && html("p", {}, link(all, `Show all ${figure(members.length)}`)));
}

function duplicatesView() {
  if (!copiesOf.size) return [heading("Duplicates", "No picture has a copy.")];
  const [shown, pager] = paged([...copiesOf.keys()].sort((a, b) => copiesOf.get(b).length - copiesOf.get(a).length), GROUPS, "groups");
  const summary = `${counted(copiesOf.size, "picture")} with ${counted(images.copies.length, "extra copy", "extra copies")}. `
    + "An identical file has the very bytes of the copy to keep. distcat deletes nothing.";
  const copyAll = command(`Copy all ${figure(images.copies.length)} extras' paths`, "c", () => copyPaths([...images.copies]));
  return [heading("Duplicates", summary, copyAll, pager()), html("div.groups", {}, shown.map(duplicateGroup)), pager()];
}

function copiesView(number) {
  const keeper = Number(number);
  if (!copiesOf.has(keeper)) return null;
  const members = groupOf(keeper), [shown, pager] = paged(members, COPIES, "copies");
  return [heading(counted(members.length, "copy", "copies"), aboutGroup(keeper), groupCommands(keeper), pager()),
    html("div.copies", {}, shown.map(copyCard)), pager()];
}
