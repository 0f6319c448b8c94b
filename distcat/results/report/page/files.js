// The account of files, and those that were not used.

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
  return [heading("Files"), accountOfFiles(), failed.count + skipped.count === 0 && html("p.quiet", {}, "Every file was used."),
    unusedFiles("Failed: images that could not be used", failed), unusedFiles("Skipped: not images", skipped)];
}
