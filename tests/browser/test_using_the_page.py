"""Reading, filtering, pointing and swiping."""

import re
from itertools import accumulate

import pytest

from report_toys import CLASS, COLUMN, MARKUP


def rows_of(page, table):
    """Return the cells' texts of each row that shows."""
    rows = page.locator(f"#{table} tbody tr:visible")
    return rows.evaluate_all("(rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText))")


def dots_of(page, chart):
    """Return each dot's place by its trial, from what the pointer shows."""
    traces = page.locator(f"#{chart}").evaluate("(chart) => chart.data.filter((trace) => trace.hovertext)")
    dots = (dot for trace in traces for dot in zip(trace["hovertext"], trace["x"], trace["y"], strict=True))
    return {int(re.search(r"Trial (\d+)", text)[1]): (x, y) for text, x, y in dots}


def middle_of(element):
    element.evaluate("(element) => element.scrollIntoView({block: 'center'})")
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def x_range(chart):
    return chart.evaluate("(chart) => chart.layout.xaxis.range")


def test_each_filter_leaves_the_same_trials_in_the_table_and_the_charts(opened):
    page = opened("classes")
    every = rows_of(page, "leaderboard")

    def shown():
        rows = rows_of(page, "leaderboard")
        numbers = {int(row[0]) for row in rows}
        assert numbers == {*dots_of(page, "progress")} == {*dots_of(page, "audit")}
        assert numbers == {*dots_of(page, "curves")} >= {int(row[0]) for row in rows_of(page, "stops")}
        assert page.locator("#progress .cartesianlayer .point").count() == len(rows)
        assert page.inner_text("#shown") == f"{len(rows)} of {len(every)} trials"
        return rows

    states = {row[2] for row in every}
    assert {"winner", "finalist", "outranked"} < states
    for state in states:
        page.select_option("#kind", state)
        assert all(row in shown() for row in every if row[2] == state) and len(shown()) < len(every)
    page.select_option("#kind", "baseline")
    assert shown() == [row for row in every if "(baseline)" in row[1]]
    page.select_option("#kind", "")
    page.select_option("#method", "trees")
    assert shown() == [row for row in every if row[1].startswith("trees")]
    page.select_option("#method", "")
    page.fill("#words", "View=Standardised")
    assert shown() == [row for row in every if "view=standardised" in row[-1]] != []
    page.fill("#words", "no such thing")
    assert shown() == []


@pytest.mark.parametrize("name", ["classes", "regression", "multilabel", "segmentation"])
def test_the_charts_give_the_tables_figures(opened, name):
    page = opened(name)
    rows = {int(row[0]): row for row in rows_of(page, "leaderboard")}
    for number, (score, audited) in dots_of(page, "audit").items():
        figure = rows[number][4].replace(",", "")
        assert f"{score:.3f}" == rows[number][3]
        assert audited == pytest.approx(float(figure.replace("%", "e-2")), rel=0.005)
    line = page.locator("#progress").evaluate("(chart) => chart.data[0]")
    assert line["x"] == sorted(rows)
    assert line["y"] == pytest.approx([*accumulate((float(rows[n][3]) for n in line["x"]), max)], abs=5e-4)


def test_a_stops_reason_cites_the_tables_score_and_shows_whole_on_a_phone(opened):
    page = opened("classes", "phone")
    scores = {row[0]: row[3] for row in rows_of(page, "leaderboard")}
    cited = {row[0]: re.search(r"score, ([\d.]+\d)", row[-1]) for row in rows_of(page, "stops")}
    assert {number: found[1] for number, found in cited.items() if found}.items() <= scores.items()
    assert sum(map(bool, cited.values())) > 1
    for reason in page.locator("#stops td.wide").all():
        box = reason.bounding_box()
        assert box["x"] >= 0 and 300 < box["width"] <= page.viewport_size["width"] - box["x"]


@pytest.mark.parametrize("chart", ["embedding0", "progress", "confusion"])
def test_a_swipe_over_a_chart_scrolls_the_page(opened, chart):
    page = opened("classes", "phone")
    chart, finger = page.locator(f"#{chart}"), page.context.new_cdp_session(page)
    (x, y), before, top = middle_of(chart), x_range(chart), page.evaluate("scrollY")
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8, "touchEnd"]):
        points = [] if kind == "touchEnd" else [{"x": x + 4 * step, "y": y - 12 * step}]
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function("(top) => scrollY > top + 40", arg=top)
    assert x_range(chart) == before


def test_a_mouse_zooms(opened):
    page = opened("classes")
    chart = page.locator("#progress")
    (x, y), before = middle_of(chart), x_range(chart)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 80, y + 60, steps=3)
    page.mouse.up()
    assert before[0] < x_range(chart)[0] < x_range(chart)[1] < before[1]


def test_users_text_stays_text(opened):
    page = opened("classes")
    assert COLUMN in page.inner_text("#reliance")
    assert CLASS in page.inner_text(".samples") and "<i>" in page.inner_text(".samples")
    assert CLASS in page.text_content("#shares") and CLASS in page.text_content("#confusion")
    page.mouse.move(*middle_of(page.locator("#embedding0 .trace:last-child .point").first))
    assert re.match(r"<i>\d+</i>: ", page.text_content("#embedding0 .hovertext"))

    function = opened("function")
    function.select_option("#setting", "bend")
    assert MARKUP in function.inner_text("#leaderboard") and MARKUP in function.text_content("#against")
    text = opened("text")
    assert MARKUP in text.inner_text(".samples")
    assert [each.locator("img").count() for each in (page, function, text)] == [0, 0, 0]


def test_a_regression_is_explained_and_not_judged_by_the_sources_constant(opened):
    page = opened("regression")
    box, audited = page.inner_text(".answer"), rows_of(page, "leaderboard")[0][4]
    assert f"its RMSE is {audited}, which is worse" in page.inner_text("#warning")
    assert "RMSE is the usual size of an error" in box
    assert "same answer" not in box and box.startswith("Check it")
    assert re.search(r"high: \d\d,\d{3}\n", page.inner_text(".samples"))
    # Every label of the audit lies above the source's, and is counted in the last range.
    matrix = page.locator("#confusion").evaluate(
        "(chart) => [chart.layout.yaxis.ticktext, chart.data[0].text]"
    )
    assert matrix[0][-1].startswith("above") and sum(int(x or 0) for x in matrix[1][-1]) == 90
    assert sum(page.locator("#spread").evaluate("(chart) => chart.data[0].y")) == pytest.approx(1)


def test_a_baseline_that_wins_is_said_in_words(opened):
    assert "Verdict: no gain." in opened("photos").inner_text("section")


@pytest.mark.parametrize(
    ("name", "words"), [("multilabel", "AP is 100%"), ("segmentation", "overlap"), ("detection", "AP50 is")]
)
def test_an_audited_metric_is_explained(opened, name, words):
    box = opened(name).inner_text(".answer")
    assert words in box and "This advice takes no account of your audit labels." in box
