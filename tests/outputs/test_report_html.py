"""The HTML report in a real browser."""

import pytest
from consumers import require
from made_up import RELOC, cell, saying, with_fix
from selenium import webdriver
from selenium.webdriver.common.by import By

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.cell import Crash
from ucxdiag.model.routes import Route
from ucxdiag.render.html import render_report_as_html

HOSTILE = (
    "</script></pre></dd></style></title><script>document.title='pwned'</script>"
    '"><img src=x onerror="document.title=\'pwned\'"><b id=injected>&amp;'
)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium", "Debian's chromium")
    for flag in (
        "--headless=new",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=1500,1000",
    ):
        options.add_argument(flag)
    service = webdriver.ChromeService(require("chromedriver", "Debian's chromium-driver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    def open_page(made):
        (tmp_path / "report.html").write_text(render_report_as_html(made), encoding="utf-8")
        browser.get((tmp_path / "report.html").as_uri())
        return browser

    return open_page


def visible(page):
    return page.find_element(By.TAG_NAME, "body").text


def test_the_grid_the_verdict_and_the_fix_are_on_top_and_nothing_is_fetched(show):
    page = show(with_fix())
    text = visible(page)
    places = map(text.index, ["CRASH", "CRITICAL: no-go", "export UCX_MEMTYPE_CACHE=n", "Summary"])
    assert (found := list(places)) == sorted(found)
    assert page.execute_script("return performance.getEntriesByType('resource')") == []
    assert page.find_elements(By.CSS_SELECTOR, "script, [src], [href]:not([href^='#'])") == []
    assert page.get_log("browser") == []


def test_results_differ_in_text_as_well_as_in_colour(show):
    made = with_fix()
    made.cells += [cell("cupy", "skipped"), cell("driver", "segfault", RELOC)]
    entries = show(made).find_elements(By.CSS_SELECTOR, "section td[class]")
    assert [entry.text for entry in entries] == ["✓ pass", "! segfault", "✗ SEGFAULT", "? skipped"]
    assert len({entry.value_of_css_property("background") for entry in entries}) == 4


def test_a_click_shows_that_cells_evidence(show):
    made = with_fix()
    made.cells[1].crash = Crash(
        signal="SIGSEGV", rank=1, address=0x7F00, in_device_buffer=True, frames=["libc(memcpy+0x1)"]
    )
    page = show(made)
    assert "libc(memcpy+0x1)" not in visible(page)
    page.find_element(By.CSS_SELECTOR, "td.fail").click()
    assert "libc(memcpy+0x1)" in visible(page)
    assert "0x7f00, inside the device buffer" in visible(page)
    assert made.cells[0].id not in visible(page)
    page.find_element(By.CSS_SELECTOR, "aside:target .close").click()
    assert "libc(memcpy+0x1)" not in visible(page)


def test_hostile_text_stays_text(show):
    page = show(saying(HOSTILE))
    page.find_element(By.CSS_SELECTOR, "td.fail").click()
    assert page.title == "ucxdiag CRITICAL: no-go"
    assert page.find_elements(By.CSS_SELECTOR, "script, img, #injected") == []
    assert HOSTILE in page.find_element(By.CSS_SELECTOR, "aside:target").text


def test_a_software_route_is_shown_as_slow_and_its_lanes_stay_text(show):
    made = with_fix()
    made.cells[0].actual = "cuda"
    made.cells[0].route = Route(kind="software", lanes=["tcp/lo", HOSTILE], protocol=HOSTILE)
    page = show(made)
    assert "SLOW" in page.find_element(By.TAG_NAME, "table").text
    assert "Routes" in visible(page) and "here over tcp/lo" in visible(page)
    assert page.title != "pwned" and not page.find_elements(By.ID, "injected")


def test_commands_are_shown_as_code_without_backticks(show):
    page = show(with_fix(findings=[finding("memtype-misdetect"), finding("ucx-no-cuda")]))
    codes = [element.text for element in page.find_elements(By.TAG_NAME, "code")]
    assert "ucx_info -d | grep cuda_copy" in codes and "`" not in visible(page)
