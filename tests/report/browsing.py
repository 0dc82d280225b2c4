"""What the tests in Chromium share: screens, and ways to touch and measure a chart."""

SCHEDULE = "[data-kind=schedule]"
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}

_HIDDEN_SIDEWAYS = """() => [...document.querySelectorAll("html, .scrolls, .table td, .table th, dd")]
    .filter((each) => each.scrollWidth > each.clientWidth + 4
        || each.getBoundingClientRect().right > innerWidth + 1)
    .map((each) => each.textContent.slice(0, 80))"""


def plotted(page, what, chart=SCHEDULE):
    return page.eval_on_selector(f"{chart} .plot", f"plot => plot.{what}")


def caption(page, chart=SCHEDULE):
    return page.inner_text(f"{chart} figcaption")


def area(page, chart=SCHEDULE):
    page.locator(f"{chart} .plot").evaluate("plot => plot.scrollIntoView({block: 'center'})")
    return page.locator(f"{chart} .nsewdrag").first.bounding_box()


def middle(locator):
    locator.evaluate("each => each.scrollIntoView({block: 'center'})")
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def hidden_sideways(page):
    """The text of whatever a reader would have to scroll sideways for."""
    assert page.evaluate("innerWidth") == page.viewport_size["width"]
    return page.evaluate(_HIDDEN_SIDEWAYS)


def unreached_by_tab(page):
    """How many of the controls the Tab key passes over."""
    page.evaluate("""() => {
        const controls = document.querySelectorAll("a[href], button, input, summary, .plot");
        window.unreached = new Set([...controls].filter((each) => each.checkVisibility()));
        addEventListener("focusin", ({ target }) => window.unreached.delete(target));
    }""")
    controls = page.evaluate("unreached.size")
    assert controls
    for _ in range(controls):
        page.keyboard.press("Tab")
    return page.evaluate("unreached.size")
