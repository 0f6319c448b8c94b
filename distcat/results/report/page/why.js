// An image beside its best match, with lines between the features that agree.

function linesSwitch() {
  const toggle = ({ target }) => document.documentElement.classList.toggle("no-lines", !target.checked);
  const checked = !document.documentElement.classList.contains("no-lines");
  return html("label.quiet", {}, html("input", { type: "checkbox", checked, change: toggle }), " Lines between agreeing features");
}

function whyFigure(image, label) {
  const match = images.match[image];
  if (match < 0) return quiet("No other image matches this one.");
  const drawing = svg("svg", { viewBox: "0 0 264 128", role: "img", "aria-label": "The image and its best match" });
  const caption = html("figcaption", {}, label && html(`span.tag.${label}`, {}, label));
  return whenFree(html("figure.why", {}, drawing, caption), async () => {
    const described = async (one) => ({ ...await details(one), href: await source.thumbnail(one) });
    const [agreement, ...pair] = await Promise.all([agreementOf(image), described(image), described(match)]);
    const boxes = pair.map(({ width, height, href }, side) => {
      const scale = 128 / Math.max(width, height, 1), box = { width: (width || 1) * scale, height: (height || 1) * scale };
      Object.assign(box, { x: side ? 136 : 128 - box.width, y: 64 - box.height / 2 });
      drawing.append(svg("image", { ...box, href, preserveAspectRatio: "none" }));
      return box;
    });
    for (const line of agreement?.lines ?? []) {
      const [[x1, y1], [x2, y2]] = boxes.map((box, side) =>
        [box.x + box.width * line[2 * side] / 1000, box.y + box.height * line[2 * side + 1] / 1000]);
      drawing.append(svg("g", { color: `hsl(${(line[0] + line[1]) * 0.25} 95% 58%)` },
        svg("line", { x1, y1, x2, y2 }), svg("circle", { cx: x1, cy: y1, r: 1.6 }), svg("circle", { cx: x2, cy: y2, r: 1.6 })));
    }
    const drawn = agreement?.lines.length < agreement?.count ? ` (the best ${agreement.lines.length} drawn)` : "";
    caption.append("Best match: ", html("bdi", { title: pair[1].path }, fileName(pair[1].path)), ", ",
      ...(categoryOf(match) === categoryOf(image) ? ["in the same category"] : ["in ", categoryLink(categoryOf(match))]),
      agreement ? `. ${counted(agreement.count, "feature agrees", "features agree")}${drawn}.` : ".");
  });
}
