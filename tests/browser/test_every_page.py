"""What holds for the report of every task, on a desktop and on a phone."""

import pytest

from report_toys import SPECS

# Each of these gives what it finds, for the page that it runs in.
MARKS_OF_CHARTS = """() => Object.fromEntries([...document.querySelectorAll("div[id]")].map((chart) => [
  chart.id,
  [...chart.querySelectorAll(".cartesianlayer :is(.point, .js-line, .hm image)")].filter(
    (mark) => mark.getBoundingClientRect().width + mark.getBoundingClientRect().height > 0).length,
]))"""
CUT_OFF = """(width) => [...document.body.querySelectorAll(":not(svg *, .scroll)")].filter((each) => {
  const isOutside = each.getBoundingClientRect().right > width && !each.closest("#js-plotly-tester");
  return isOutside || (each.matches("td, th, p, code") && each.scrollWidth > each.clientWidth + 1);
}).map((each) => each.outerHTML.slice(0, 100))"""
CLIPPED_LABELS = """() => [...document.querySelectorAll(".js-plotly-plot text")].filter((text) => {
  const [own, chart] = [text, text.closest(".js-plotly-plot")].map((each) => each.getBoundingClientRect());
  return own.width && (own.left < chart.left - 1 || own.right > chart.right + 1);
}).map((text) => text.textContent)"""


@pytest.mark.parametrize("screen", ["desktop", "phone"])
@pytest.mark.parametrize("name", SPECS)
def test_it_is_drawn_whole_and_fits_the_screen(opened, name, screen):
    page = opened(name, screen)
    marks = page.evaluate(MARKS_OF_CHARTS)
    assert {"spread", "progress", "curves", "embedding0"} <= marks.keys()
    assert all(marks.values()), marks
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.locator(".overlays img").count() == (18 if name in ("segmentation", "detection") else 0)

    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CUT_OFF, width) == page.evaluate(CLIPPED_LABELS) == []

    text = page.inner_text("body")
    assert not [raw for raw in ("no_gain", "e+0", "None", "NaN", "undefined", "&amp;", "&lt;") if raw in text]
    assert page.locator("#leaderboard tbody tr").first.get_attribute("class") == "winner"
