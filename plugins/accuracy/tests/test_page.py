"""The HTML report. The test that drives it in Chromium is run by `.ci/run browser`."""

import html
import json
import os
import re
import subprocess
from dataclasses import replace

import pytest

from qnnkit_accuracy import check

from .models import Net, overflowing_block

CHROMIUM = os.environ.get("QNNKIT_CHROMIUM")
ODD_NAME = '</script><b id="bold">$title & <!-- é'
LAYERS = 5000

# It runs in a page around the report, since the report's own policy allows no other script.
DRIVER = """<iframe src="report.html" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, find = (selector) => page.querySelector(selector), seen = {};
  const nodes = () => [...page.querySelectorAll("td.name")].map((cell) => cell.textContent);
  const type = (selector, value) => Object.assign(find(selector), { value }).dispatchEvent(new Event("input"));
  const canvas = find("#range"), pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  seen.painted = pixels.filter((value, index) => index % 4 === 3 && value === 255).length;
  Object.assign(seen, { verdict: find("h1").textContent, markup: Boolean(find("#bold")), start: nodes() });
  find("#scroller").scrollTop = 1e9;
  find("#scroller").dispatchEvent(new Event("scroll"));
  seen.end = nodes();
  [...page.querySelectorAll("th button")].find((button) => button.textContent === "magnitude").click();
  seen.largest = nodes();
  type("#filter", "LAYER_123");
  seen.filtered = nodes();
  find(".finding button").click();
  seen.chosen = find(".chosen .name").textContent;
  type("#status", "cause");
  seen.causes = nodes();
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.fixture(scope="module")
def report():
    net = Net()
    small = check(net.model(overflowing_block(net, ODD_NAME)), net.sample)
    more = [
        replace(small.layers[0], node=f"layer_{i}", tensor=f"t{i}", peak=1e9 if i == 77 else i) for i in range(LAYERS)
    ]
    return replace(small, model=ODD_NAME, layers=[*small.layers, *more])


def test_the_page_is_one_file_with_the_names_as_data(report):
    page = report.to_html()
    assert not re.search(r"https?:|\b(src|href)=|url\(|@import", page)
    assert page.count("</script>") == 2 and "<b id" not in page and "<!--" not in page
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert data["findings"][0]["node"] == ODD_NAME and len(data["layers"]) == len(report.layers)


@pytest.mark.skipif(not CHROMIUM, reason="QNNKIT_CHROMIUM does not name a browser")
def test_the_page_draws_sorts_and_filters_thousands_of_layers(report, tmp_path):
    (tmp_path / "report.html").write_text(report.to_html(), "utf-8")
    (tmp_path / "driver.html").write_text(DRIVER)
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --allow-file-access-from-files"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [CHROMIUM, *flags.split(), offline, f"--user-data-dir={tmp_path}/profile", "--dump-dom"]
    done = subprocess.run([*command, (tmp_path / "driver.html").as_uri()], capture_output=True, timeout=120, check=True)
    seen = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", done.stdout.decode())[1]))
    assert seen["verdict"] == report.verdict and not seen["markup"] and seen["painted"] > 1000
    assert seen["start"][1] == ODD_NAME and len(seen["start"]) < 100
    assert seen["end"][-1] == f"layer_{LAYERS - 1}" and seen["largest"][0] == "layer_77"
    assert seen["filtered"] == [*(f"layer_123{digit}" for digit in range(9, -1, -1)), "layer_123"]
    assert seen["chosen"] == ODD_NAME and seen["causes"] == [ODD_NAME]
