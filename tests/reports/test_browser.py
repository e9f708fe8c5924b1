"""The pages in Chromium, opened from a file, at a laptop's width and a phone's."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from ssjax._src.reports import model_page
from ssjax._src.reports.report import write_report
from tests.reports.invented_sweeps import write_full_sweep
from tests.reports.pages import random_samples, write_with_samples

BROWSER = next(filter(None, map(shutil.which, ("chromium-headless-shell", "chromium"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
LAPTOP, PHONE = 1280, 360
MARKUP = '</script><img src=x onerror="document.title=1"> & \u202eright'
ARMS, ITEMS = 10, 1_000


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def opened(browser):
    """Opens a file, and fails the test if the page has an error or asks for anything else."""
    faults, context = [], browser.new_context(offline=True, has_touch=True)

    def open_page(path, width=LAPTOP):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda x: x.url.startswith(("file:", "blob:")) or faults.append(x.url))
        page.goto(path.as_uri())
        page.wait_for_selector(".item")
        return page

    yield open_page
    context.close()
    assert not faults


def marked():
    """One item, whose tokens have every kind of mark."""
    text = {"tokens": [0, 1, 2], "chances": [1, 0.001, 0.5], "rivals": [[], [3, 0.9], [0, 0.5]]}
    item = {"id": MARKUP, "source": MARKUP, "references": [MARKUP, "long" * 30]}
    item |= {"text": text | {"impossible": 1, "guarded": [1]}, "values": {"valid": 0}}
    item["thrown"] = [{"tokens": [3], "chances": [0.9], "rivals": [[]], "keep": [0.02]}]
    return {
        "names": ["one", MARKUP, "<end>", " two"],
        "measures": {"valid": MARKUP},
        "items": [item],
    }


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_report(str(write_with_samples(folder, {"a": marked(), MARKUP: marked()}, name=MARKUP)))
    return folder / "report.html"


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    path, names = tmp_path_factory.mktemp("single") / "page.html", "drift history calibration"
    parts = {f"{x}{y}": 0.5 for x in f"{names} own data expected".split() for y in ("", "_margin")}
    curves = {name: np.full(3, x) for name, x in parts.items()} | {"position": np.arange(1, 4)}
    scores = {"nll": 1.0, "estimates": {}, "entropy_drift_parts": parts | {"texts": 64}}
    model_page.write(
        path,
        name=MARKUP,
        setting=MARKUP,
        scores=scores | {"entropy_drift_by_position": curves},
        labels={"nll": {"label": MARKUP, "note": MARKUP, "decimals": 3}},
        texts=marked(),
        pictures={},
        fed=[(MARKUP, 0, [{"reference": [MARKUP], "fed": [MARKUP], "kept": [0]}])],
    )
    return path


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
@pytest.mark.parametrize("which", ["small", "single"])
def test_a_page_fits_its_window_and_users_text_stays_text(opened, request, which, width):
    page = opened(request.getfixturevalue(which), width)
    shown = MARKUP.replace("\u202e", r"\u202e")
    for selector in ("h1", ".item h3", ".given", "#items .impossible"):
        expect(page.locator(selector).first).to_contain_text(shown)
    assert page.title() != "1" and not page.locator("img[src=x]").count()
    page.locator("#items .impossible").first.tap()
    box = page.get_by_role("tooltip").bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= width
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(("width", "are_abreast"), [(LAPTOP, True), (PHONE, False)])
def test_arms_stand_side_by_side_where_there_is_room(opened, small, width, are_abreast):
    first, second = (x.bounding_box() for x in opened(small, width).locator(".arms > div").all())
    assert (first["y"] == second["y"]) is are_abreast


def test_a_token_is_shaded_by_its_probability_and_shows_its_rivals_on_hover(opened, small):
    page = opened(small)
    sure, doubted, even = page.locator("p.tokens").first.locator(".token").all()
    for token, opacity in ((sure, "0"), (doubted, "0.8"), (even, "0.08")):
        expect(token).to_have_css("background-color", f"rgba(230, 159, 0, {opacity})")
    doubted.hover()
    for words in ("p = 0.001", "first impossible token", "The guard fed", '" two" 0.9'):
        expect(page.get_by_role("tooltip")).to_contain_text(words)
    page.locator("#items del .token").first.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("keeping the attempt after it: 0.02")


def test_the_keyboard_reaches_every_control_and_every_token(opened, small):
    page, reached = opened(small), []
    tip = page.get_by_role("tooltip")
    page.get_by_label("Search").focus()
    for _ in range(10):
        page.keyboard.press("Tab")
        reached.append(
            page.evaluate("x => (x = document.activeElement).name || x.type || x.innerText")
        )
    assert reached == [
        *["only", "measure", "arm", "least", "most", "order"],
        *["checkbox"] * 2,
        " two",
        "one",
    ]
    for key, words in (("ArrowRight", "p = 0.001"), ("End", '"<end>" p = 0.5'), ("Home", "p = 1")):
        page.keyboard.press(key)
        expect(tip).to_contain_text(words)
    page.keyboard.press("Escape")
    expect(tip).to_be_hidden()


def test_results_with_no_probabilities_show_their_outputs_and_pictures(
    opened, tmp_path, no_figures
):
    write_report(str(write_full_sweep(tmp_path)))
    page = opened(tmp_path / "report.html")
    expect(page.locator(".item").first).to_contain_text("a red square from arm 3 under seed 0")
    expect(page.get_by_alt_text("Picture item0")).to_have_js_property("naturalWidth", 32)
    expect(page.locator(".item h4", has_text="invalid")).to_have_count(2)


def test_ten_arms_of_a_thousand_items_fit_in_10_mb_and_are_sorted_and_filtered(opened, tmp_path):
    samples = {f"arm{arm}": random_samples(arm, ITEMS) for arm in range(ARMS)}
    write_report(str(write_with_samples(tmp_path, samples)))
    assert (tmp_path / "report.html").stat().st_size < 10**7
    scores = np.array([[x["values"]["cider"] for x in y["items"]] for y in samples.values()])
    page = opened(tmp_path / "report.html")

    def shows(items, count=ITEMS):
        expect(page.locator(".item h3")).to_have_text([f"item{item}" for item in items[:10]])
        expect(page.get_by_role("status")).to_have_text(f"Items 1 to {len(items[:10])} of {count}")

    def choose(**labels):
        for name, label in labels.items():
            page.locator(f"select[name={name}]").select_option(label=label)

    shows(range(ITEMS))
    choose(order="lowest first")
    shows(np.argsort(scores.mean(0)))
    choose(arm="arm3", order="largest difference first", other="arm7")
    shows(order := np.argsort(-abs(scores[3] - scores[7])))
    page.get_by_label("At least").fill("0.9")
    shows(high := order[scores[3, order] >= 0.9], len(high))
    page.get_by_role("button", name="Next").first.press("Enter")
    expect(page.locator(".item h3").first).to_have_text(f"item{high[10]}")
    page.get_by_label("Search").fill(f"SOURCE {high[high > 99][0]}")
    shows(high[high > 99][:1], 1)
    page.get_by_role("checkbox", name="arm0").uncheck()
    expect(page.locator(".item h4")).to_have_count(ARMS - 1)
