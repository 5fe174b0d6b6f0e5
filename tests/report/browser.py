"""Opening pages in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest

# Unless they are escaped, these break HTML, matplotlib's mathtext and its legends, respectively.
UNSAFE_LABELS = ["</script><script>alert(1)</script><b>", r"$\frac{$ & <!--", "_hidden"]
_DISABLED_FEATURES = ["gpu", "quic", "background-networking", "component-update", "sync"]


@contextmanager
def open_page(path):
    """Yield the page, then assert that it had no error or dialog, and requested only itself."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _DISABLED_FEATURES)]
    errors = []
    requested_urls = []

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(offline=True)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", record_dialog)
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(path.as_uri())
        yield page
        browser.close()
    assert not errors
    assert len([url for url in requested_urls if not url.startswith("data:")]) == 1
