"""A report's size, and how long its samples take to open, to sort and to filter in Chromium.

python benchmarks/page.py runs/quickstart/report.html
"""

import argparse
import pathlib
import shutil
import time

from playwright.sync_api import sync_playwright

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# From the change of a control until the new items are laid out.
_CHANGE = """([name, value]) => {
  const form = document.querySelector("#samples form"), begun = performance.now();
  form.elements[name].value = value;
  form.dispatchEvent(new Event("input"));
  document.body.offsetHeight;
  return performance.now() - begun;
}"""
_CHANGES = [("order", "lowest"), ("order", "difference"), ("least", "0.3"), ("search", "1")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=pathlib.Path)
    parser.add_argument("--browser", default=shutil.which("chromium"))
    options = parser.parse_args()
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=options.browser, args=_OFFLINE).new_page()
        begun = time.perf_counter()
        page.goto(options.page.resolve().as_uri())
        page.wait_for_selector(".item")
        size, seconds = options.page.stat().st_size, time.perf_counter() - begun
        print(f"{size / 1e6:.1f} MB, open after {seconds:.1f} s")
        for name, value in _CHANGES:
            print(f"{name}={value}: {page.evaluate(_CHANGE, [name, value]):.0f} ms")


if __name__ == "__main__":
    main()
