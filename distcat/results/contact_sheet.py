"""A run as a notebook shows it: a row of thumbnails for each of its largest categories."""

import base64

from jinja2 import Template

from distcat.results.report.members import largest_first, surest_first
from distcat.results.result import Result
from distcat.storage.images import THUMBNAILS
from distcat.storage.rows import take_packed

CATEGORIES, IMAGES = 24, 8

# The classes keep a notebook from setting text between dollar signs as mathematics.
_SHEET = Template(
    """<div class="tex2jax_ignore mathjax_ignore">
<p><b>{{ "{:,}".format(images) }} images in {{ "{:,}".format(categories) }} categories.</b>
{% if categories > rows | length %}These are the {{ rows | length }} largest.{% endif %}
Report: <code>{{ location }}/report/index.html</code></p>
<table>{% for number, name, size, pictures in rows %}
<tr><td style="text-align: left"><b>{{ name }}</b><br>no. {{ number }}, size {{ "{:,}".format(size) }}</td>
<td style="text-align: left">{% for path, picture in pictures -%}
<img src="data:image/jpeg;base64,{{ picture }}" alt="" title="{{ path }}"
 style="display: inline; width: 72px; height: 72px; object-fit: cover; margin: 1px; border-radius: 4px">
{%- endfor %}</td></tr>{% endfor %}
</table></div>""",
    autoescape=True,
)


def contact_sheet(result: Result) -> str:
    kept = result.usable[~result.usable["discarded"]]
    sizes, names = largest_first(kept["category"]).head(CATEGORIES), result.all_names
    shown = kept[kept["category"].isin(sizes.index) & (kept["duplicate_of"] == "")]
    shown = shown.iloc[surest_first(shown["confidence"], shown["outlier_score"])].groupby("category").head(IMAGES)
    thumbnails = take_packed(result.features, THUMBNAILS, shown["row"].to_numpy())
    pictures: dict[int, list] = {number: [] for number in sizes.index}
    for number, row, path in zip(shown["category"], shown["row"], shown["path"], strict=True):
        pictures[number].append((path, base64.b64encode(thumbnails[row]).decode()))
    rows = [(number, names[number], size, pictures[number]) for number, size in sizes.items()]
    return _SHEET.render(
        images=len(kept), categories=kept["category"].nunique(), location=str(result.store.folder), rows=rows
    )
