"""One Chromium process for all episodes of a job, restricted to the benchmark's URLs."""

import posixpath
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from browsergym.core.constants import BROWSERGYM_ID_ATTRIBUTE
from playwright import sync_api

from pipeline.common.errors import InputError

NO_BACKGROUND_TRAFFIC_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
]


def find_chromium(configured_path: Path | None) -> str:
    names = [str(configured_path)] if configured_path else ["chromium", "chromium-browser"]
    if executable := next(filter(None, map(shutil.which, names)), None):
        return executable
    raise InputError(
        f"chromium: executable '{names[0]}' not found; install it (apt install chromium), or set this key to its path"
    )


class Browser:
    """Playwright's synchronous API is bound to one thread and runs an event loop there, so it gets its own."""

    def __init__(self, executable: str, allowed_urls: list[str]) -> None:
        self._executable, self._allowed_urls = executable, [urlsplit(url) for url in allowed_urls]
        self._executor = ThreadPoolExecutor(1)
        self._driver: sync_api.Playwright | None = None
        self._chromium: sync_api.Browser | None = None

    def run_in_thread[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function` in Playwright's thread. All Playwright calls go through here, from any other thread."""
        return self._executor.submit(function, *arguments).result()

    def is_url_allowed(self, url: str) -> bool:
        """Allow any path on an allowed host, and any file under an allowed directory."""
        parts = urlsplit(url)
        path = posixpath.normpath(unquote(parts.path))
        return any(
            (parts.scheme, parts.netloc) == (allowed.scheme, allowed.netloc)
            and (parts.scheme != "file" or path.startswith(f"{unquote(allowed.path)}/"))
            for allowed in self._allowed_urls
        )

    def _launch_chromium(self) -> sync_api.Browser:
        if not self._driver:
            self._driver = sync_api.sync_playwright().start()
            self._driver.selectors.set_test_id_attribute(BROWSERGYM_ID_ATTRIBUTE)
        # Routes miss redirects, WebSockets and Chromium's own requests, so also block DNS for other hosts.
        exclusions = sorted({f"EXCLUDE {url.hostname}" for url in self._allowed_urls if url.hostname})
        resolver_flag = f"--host-resolver-rules={', '.join(['MAP * ~NOTFOUND', *exclusions])}"
        self._chromium = self._driver.chromium.launch(
            executable_path=self._executable,
            args=[*NO_BACKGROUND_TRAFFIC_FLAGS, resolver_flag, "--no-proxy-server"],
        )
        return self._chromium

    def create_context(self, **options: Any) -> sync_api.BrowserContext:
        options |= {"accept_downloads": False, "service_workers": "block"}
        chromium = self._chromium or self._launch_chromium()
        try:
            context = chromium.new_context(**options)
        except sync_api.Error:
            # Playwright detects a crashed browser only during a call.
            if chromium.is_connected():
                raise
            context = self._launch_chromium().new_context(**options)
        # With the error code "aborted", a blocked navigation leaves the page unchanged.
        context.route(lambda url: not self.is_url_allowed(url), lambda route: route.abort("aborted"))
        return context

    def close(self) -> None:
        """A later `create_context` relaunches the browser."""
        driver, chromium, self._driver, self._chromium = self._driver, self._chromium, None, None
        if chromium:
            chromium.close()
        if driver:
            driver.stop()
