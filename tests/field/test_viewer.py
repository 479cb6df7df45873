"""The web viewer in headless Chromium. Set SHOTS to a folder to keep screenshots."""

import os
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from tests import tools
from tests.footage import small_clip
from tests.tools import eventually, need

ANY = "127.0.0.1:0"
NAME = "<img src=x> & 'gate'"


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    quiet = "headless disable-gpu disable-quic no-first-run disable-sync "
    quiet += "disable-background-networking disable-component-update"
    for flag in [*quiet.split(), f"user-data-dir={tmp_path}/profile", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as browser:
        browser.implicitly_wait(30)
        yield browser


def test_watch_scrub_snapshot_and_see_the_link_go(browser, start, tmp_path):
    def find(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    def says(selector, *words):
        return eventually(lambda: find(selector).text.lower() in words)

    def pixels():
        return browser.execute_script("return document.querySelector('.screen canvas').toDataURL()")

    def look(name):
        for label, width, height in (("narrow", 390, 1100), ("wide", 1280, 900)):
            browser.execute_cdp_cmd(
                "Emulation.setDeviceMetricsOverride",
                {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False},
            )
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
            if folder := os.environ.get("SHOTS"):
                browser.save_screenshot(Path(folder) / f"{name}-{label}.png")

    server = start("server", "--listen", ANY, "--http", ANY, "--data", tmp_path / "server")
    channel = start("channel", "--listen", ANY, "--server", server.address, "--channel", "blockage", "--snr-db", 18)
    common = small_clip(), "--loop", "--server", channel.address, "--data", tmp_path
    start(
        "edge",
        *common,
        "--stream",
        NAME,
        "--set",
        "zones={<b>road</b>: {polygon: [[0.3, 0], [0.7, 0], [0.7, 1], [0.3, 1]]}}",
    )
    start("edge", *common, "--stream", "uav", "--mode", "uav")
    browser.get(server.http)
    assert says(".wall a:nth-child(2) .provenance", "generated", "predicted")
    look("wall")

    browser.find_element(By.PARTIAL_LINK_TEXT, "uav").click()
    assert eventually(lambda: find(".horizon").is_displayed())
    look("uav")
    browser.back()
    browser.find_element(By.PARTIAL_LINK_TEXT, NAME).click()
    assert says("h1", NAME) and says(".picture .provenance", "generated", "predicted")
    first = pixels()
    assert eventually(lambda: pixels() != first)
    assert eventually(lambda: "<b>road</b>, person" in find(".counts").text)
    assert browser.execute_script("return document.querySelectorAll('img, b').length") == 0

    find(".overlay").click()
    find(".snapshot").click()
    assert says(".truth .provenance", "true")
    look("camera")

    live_time = find(".picture .when").text.partition(",")[0]
    find("input[type=range]").send_keys(Keys.PAGE_DOWN * 5)
    assert eventually(lambda: find(".live").get_attribute("aria-pressed") == "false")
    assert eventually(lambda: find(".picture .when").text.partition(",")[0] != live_time and pixels() == pixels())

    find(".live").click()
    tools.semlink("control", "--server", channel.address, "--cut")
    assert says(".picture .provenance", "stale") and says(".picture .health", "link lost")
    look("stale")
    server.process.kill()
    assert says(".picture .health", "server lost")
