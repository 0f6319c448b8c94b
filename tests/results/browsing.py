"""Using the page as a person does. Each helper waits for a condition, and never for a time."""

from pathlib import Path

from playwright.sync_api import expect

SECONDS = 60  # that any wait may take, on a machine that is busy
HOSTILE = """</script><img src=x onerror="window.hit=1"> {{ 1 }} <!-- '&amp; 猫"""


def visit(page, where, view=""):
    """The static report of a run, or the page of a review."""
    page.goto("about:blank")
    address = getattr(where, "url", None) or f"{Path(getattr(where, 'location', where)).as_uri()}/report/index.html"
    page.goto(f"{address}#{view}")
    page.wait_for_selector("#view > :not(noscript)")
    return page


def go(page, view):
    page.evaluate("view => { location.hash = view; }", view)
    arrived(page)


def arrived(page):
    """Until the page shows the view of its address."""
    page.wait_for_function("shownHash === location.hash")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        arrived(page)


def answer(page, key, text):
    """Press a key that asks for text, and give it."""
    press(page, key)
    page.keyboard.insert_text(text)
    press(page, "Enter")


def told(page, text):
    """Until the page has said that an edit is made, and shows it."""
    expect(page.locator("#toast")).to_contain_text(text)
    page.wait_for_function("!isRefreshDue && !document.querySelector('#saving')?.textContent.includes('…')")
    page.evaluate("document.querySelector('#toast').textContent = ''")


def card(page, number):
    return page.locator(f'.card [data-item="{number}"]')


def rename(page, number, name):
    card(page, number).focus()
    answer(page, "r", name)
    told(page, "Renamed")


def merge(page, number, into):
    card(page, number).focus()
    answer(page, "g", into)
    told(page, "Merged")


def tiles(page):
    return page.locator(".tile .picture")


def select(page, *places):
    for place in places:
        tiles(page).nth(place).click(modifiers=["Control"])


def paths_of(run, locator):
    """The page numbers the usable files in the table's order."""
    paths = run.table().query("status == 'ok'")["path"].tolist()
    return [paths[number] for number in locator.evaluate_all("all => all.map((one) => Number(one.dataset.item))")]


def cards(page):
    """Each card's name and size."""
    page.wait_for_selector(".card")
    shown = page.eval_on_selector_all(".card", "all => all.map(c => [c.querySelector('input').value, c.innerText])")
    return {name: int(text.split()[-2].replace(",", "")) for name, text in shown}


def sizes(run):
    return run.table().query("status == 'ok' and not discarded")["name"].value_counts().to_dict()


def named(run, name):
    table = run.table()
    return table["path"][table["name"] == name].tolist()


def save(page, folder, control=None):
    """The path of the saved edits.json."""
    with page.expect_download() as download:
        (control or page.locator("#save")).click()
    download.value.save_as(folder / "edits.json")
    page.get_by_role("button", name="Done").click()
    return folder / "edits.json"


def copied(page, what):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    what()
    told(page, "Copied")
    return page.evaluate("navigator.clipboard.readText()").splitlines()
