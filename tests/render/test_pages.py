"""The HTML pages, in a real Chromium."""

import shutil
from dataclasses import replace

import pytest

import engines
from saved import AWKWARD, FORMAT_1, HELD, awkward_report, report, result, saved
from sayback.matrix import pages as matrix_pages
from sayback.matrix.columns import columns_of
from sayback.matrix.grid import Filter, grid_of
from sayback.policy.gate import compare
from sayback.render import html
from sayback.results.loading import load_report

pytestmark = pytest.mark.engine
REAL = load_report(FORMAT_1)
HEALTHY = replace(
    REAL,
    target=replace(REAL.target, version="7126"),
    results=tuple(
        replace(each, outcome="pass", observed=None) if each.check == HELD else each for each in REAL.results
    ),
)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or engines.missing("chromium on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        engines.missing("playwright")
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program)
        yield started
        started.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page from a file. No page may fetch anything, or log an error."""
    trouble, pages = [], []

    def opened(text, **options):
        (path := tmp_path / f"{len(pages)}.html").write_text(text)
        pages.append(page := browser.new_page(**options))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(path.as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert trouble == []


def matrix(folder, *reports):
    paths = [saved(folder / f"{number}.json", each) for number, each in enumerate(reports)]
    return matrix_pages.html(grid_of(columns_of(paths), Filter()))


def texts(locator):
    return [text.strip() for text in locator.all_inner_texts()]


def test_lost_bytes_lie_under_their_token(show):
    picture = show(html.render(REAL)).locator(".finding", has_text=HELD).locator(".picture")
    assert texts(picture.locator(".token")) == ["one", "␣ST", "OP", "[[END]]"]
    assert texts(picture.locator(".column.lost .scripted")) == ["20", "53", "54"]
    assert texts(picture.locator(".chunk.empty")) == ["1role", "3finish: length"]
    token = picture.locator(".token").nth(1).bounding_box()
    first, *_, last = (cell.bounding_box() for cell in picture.locator(".column.lost .received").all())
    assert first["x"] == pytest.approx(token["x"], abs=2)
    assert last["x"] + last["width"] == pytest.approx(token["x"] + token["width"], abs=2)
    assert first["y"] > token["y"] + token["height"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_marks_stand_out_in_either_scheme(show, scheme):
    page = show(html.render(REAL), color_scheme=scheme)
    assert bytes.fromhex("".join(texts(page.locator(".column.leaked .received")))) == b"STOP two"
    places = ("body", ".column.lost .received", ".column.leaked .received")
    colours = [page.locator(place).first.evaluate("e => getComputedStyle(e).backgroundColor") for place in places]
    assert len({*colours, "rgba(0, 0, 0, 0)"}) == 4
    assert (colours[0] == "rgb(255, 255, 255)") == (scheme == "light")


def test_findings_can_be_filtered_and_need_no_script(show):
    page = show(html.render(REAL))
    assert texts(page.locator(".finding > p code")) == ["stop"]
    page.get_by_label("Filter").fill("HELD budget")
    assert texts(page.locator(".finding:visible > summary b")) == [HELD]
    assert texts(page.locator("h2:visible")) == ["Findings 2"]
    plain = show(html.render(REAL), java_script_enabled=False)
    plain.get_by_text("Reproduce without sayback").first.click()
    failed = next(each for each in REAL.results if each.id.endswith("string/completion-stream"))
    assert texts(plain.locator(".command:visible")) == [failed.launch, failed.repro]


def test_a_gate_shows_its_regressions_and_folds_shared_failures(show):
    page = show(html.render(compare(HEALTHY, REAL)))
    assert page.inner_text("h1") == "FAIL 1 regression"
    assert texts(page.locator("h2")) == ["Regressions 1", "Failures on both sides 1"]
    assert texts(page.locator(".finding[open] > summary b")) == [HELD]
    assert page.locator(".column.lost:visible").count() == 3


def test_the_matrix_filters_rows_and_targets(show, tmp_path):
    page = show(matrix(tmp_path, REAL, HEALTHY))
    rows, held = page.locator("[data-row]:visible button"), HELD.partition("/")[2]
    assert texts(page.locator("thead th:visible")) == ["Check", "llama-server 7126", "llama-server 9222"]
    assert rows.count() == 3
    page.get_by_label("Rows").select_option("differing")
    assert texts(rows) == [held]
    assert texts(page.locator("[data-row]:visible td")) == ["✓", "✗2"]
    rows.click()
    assert '{"text": "one", "finish_reason": "length"}' in page.inner_text(".about:visible")
    page.get_by_label("Rows").select_option("failing")
    page.get_by_label("Targets").fill("7126")
    assert texts(rows) == ["every_form_of_the_parameter"]
    assert texts(page.locator("thead th:visible")) == ["Check", "llama-server 7126"]
    page.get_by_label("Checks").fill("utf8")
    assert (page.inner_text("output"), page.locator(".about:visible, .suite:visible").count()) == ("0 of 3", 0)


def test_any_text_stays_text_and_fits_a_phone(show, tmp_path):
    new = awkward_report()
    gate = compare(report(*(result(each.id) for each in new.results)), new)
    for text in (html.render(new), html.render(gate), matrix(tmp_path, new)):
        page = show(text, viewport={"width": 360, "height": 700})
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.title().startswith("sayback")
        links = '[href]:not(link, [href^="#cause-"])'
        assert [page.locator(tag).count() for tag in ("script", "img", "h1", links)] == [1, 0, 1, 0]
        assert AWKWARD[:120] in page.inner_text("body")
        assert r"\x00 \r \u202e \uffff \ud800 \xff" in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_real_report_fits_a_phone(show):
    page = show(html.render(REAL), viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator(".strip").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
