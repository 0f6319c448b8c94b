// The duplicate groups, and the files that were not used.

const GROUPS = 24;
const COPIES = 11;

function duplicateGroup([keeper, copies]) {
  const copy = (image) => html("div.copy", {},
    html("div.frame", {}, thumbnail(image), image === keeper && html("span.tag.typical", {}, "keep")), pathLine(image));
  const more = copies.length > COPIES && ` · the first ${COPIES + 1} are shown`;
  return html("section.group", {},
    html("p", {}, html("b", {}, counted(copies.length + 1, "copy", "copies")), " in ", categoryLink(categoryOf(keeper)), more),
    html("div", {}, [keeper, ...copies.slice(0, COPIES)].map(copy)));
}

function duplicatesView() {
  const [shown, pager] = paged([...copiesOf].sort((a, b) => b[1].length - a[1].length), GROUPS, "groups");
  const summary = copiesOf.size
    ? `${counted(copiesOf.size, "picture")} with ${counted(RUN.account.copies, "extra copy", "extra copies")}. The copy to keep has the most pixels. distcat deletes nothing.`
    : "No picture has a copy.";
  return [html("div.heading", {}, html("h1", {}, "Duplicates"), html("span.quiet.grow", {}, summary), pager),
    html("div.groups", {}, shown.map(duplicateGroup))];
}

function unusedFiles(title, { count, reasons, files }) {
  const table = (rows) => html("table", {}, rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)))));
  const others = count - reasons.reduce((sum, [, times]) => sum + times, 0);
  const tally = [...reasons, ...(others ? [["other reasons", others]] : [])].map(([reason, times]) => `${reason} (${figure(times)})`);
  return count > 0 && [html("h2", {}, title), html("p.quiet", {}, tally.join(" · ")),
    files.length < count && html("p.quiet", {}, `These are the first ${figure(files.length)} of ${figure(count)}. categories.csv lists them all.`),
    table(files.map(([path, reason]) => [html("code", {}, path), reason]))];
}

function filesView() {
  const { failed, skipped } = RUN.account;
  return [accountOfFiles(), failed.count + skipped.count === 0 && html("p.quiet", {}, "Every file was used."),
    unusedFiles("Failed: images that could not be used", failed), unusedFiles("Skipped: not images", skipped)];
}
