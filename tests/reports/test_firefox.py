"""The report in Firefox, which Playwright cannot drive as Debian builds it. Runs where $FIREFOX names the browser."""

import os
import socket

import pytest
from reportcases import sourced

from overlapcheck.reports.diagnosis.html import html_report

# The middle of the step's first upload, in the window.
FIRST_UPLOAD = """
const plot = document.querySelector(".timeline .plot");
plot.scrollIntoView();
const { x, y } = plot.data.find((layer) => layer.name === "upload");
const at = x.findIndex((time, index) => index % 6 === 0 && time >= 0);
const [frame, [from, to]] = [plot.querySelector(".nsewdrag").getBoundingClientRect(), plot.layout.xaxis.range];
return [frame.x + (((x[at] + x[at + 2]) / 2 - from) / (to - from)) * frame.width, frame.y + (y[at] + y[at + 2]) / 2];
"""


@pytest.fixture
def firefox(tmp_path):
    if "FIREFOX" not in os.environ:
        pytest.skip("needs Firefox: name it in $FIREFOX")
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = str(tmp_path / "firefox.log")
    client = Marionette(bin=os.environ["FIREFOX"], port=port, headless=True, gecko_log=log, workspace=str(tmp_path))
    try:
        client.start_session()
        client.timeout.implicit = 60
        client.set_window_rect(width=1366, height=900)
        yield client
    finally:
        client.quit(in_app=False)


def test_the_timeline_and_the_kernel_table_work(firefox, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def run(script):
        find(".timeline[aria-busy=false]")
        return firefox.execute_script(script, sandbox=None)

    def width():
        return run("const [from, to] = document.querySelector('.plot').layout.xaxis.range; return to - from;")

    (tmp_path / "report.html").write_text(html_report(sourced()), encoding="utf-8")
    firefox.navigate((tmp_path / "report.html").as_uri())
    find("body[data-ready]")
    x, y = map(round, run(FIRST_UPLOAD))
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    mouse.pointer_move(x, y).click().perform()
    assert find(".selection h3").text == "upload"
    step = width()
    mouse.pointer_move(x + 20, y).pointer_down().pointer_move(x + 320, y).pointer_up().perform()
    assert width() < step / 2
    firefox.actions.sequence("key", "keys").send_keys("0").perform()
    assert width() == step
    find(".kernels td .link").click()
    assert find(".search output").text.startswith("20 runs")
    assert run("return document.documentElement.scrollWidth <= innerWidth")
