import os
import shutil

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def browser():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        reason = "needs Chromium: put it on PATH, or name it in $CHROMIUM"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield chromium
        chromium.close()


def load(browser, file, html, problems, width=1366, height=768, ready=True, **options):
    """Opens HTML from a file, and notes any console error, script error or request in `problems`."""
    file.write_text(html, encoding="utf-8")
    page = browser.new_page(viewport={"width": width, "height": height}, offline=True, **options)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: request.url != file.as_uri() and problems.append(request.url))
    page.goto(file.as_uri())
    if ready:
        page.wait_for_selector("body[data-ready]")
    return page


@pytest.fixture
def open_page(browser, tmp_path):
    problems, pages = [], []

    def open_html(html, **options):
        pages.append(load(browser, tmp_path / f"page{len(pages)}.html", html, problems, **options))
        return pages[-1]

    yield open_html
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture(scope="session")
def kept_pages():
    return {}, []


@pytest.fixture
def shared_page(browser, kept_pages, tmp_path):
    """Starting Plotly is most of a test's cost, so tests that name the same maker of HTML share one page."""
    pages, problems = kept_pages

    def page_of(make_html):
        if make_html in pages:
            reset(pages[make_html])
        else:
            pages[make_html] = load(browser, tmp_path / "shared.html", make_html(), problems, has_touch=True)
        return pages[make_html]

    yield page_of
    found = problems[:]
    problems.clear()
    assert found == []


def reset(page):
    page.set_viewport_size({"width": 1366, "height": 768})
    page.evaluate("""() => {
      const find = (selector) => document.querySelector(selector);
      scrollTo(0, 0);
      if (!find(".timeline")) return;
      for (const box of document.querySelectorAll("[type=checkbox]")) box.checked = box.defaultChecked;
      find("[type=search]").value = "";
      find("[type=search]").dispatchEvent(new Event("input"));
      find("[data-action=engines]").click();
      find(".stage").dispatchEvent(new KeyboardEvent("keydown", { key: "Escape", bubbles: true }));
      for (const selector of [".steps .typical", "[data-action=step]", "[data-group=kernel]"]) find(selector)?.click();
    }""")
