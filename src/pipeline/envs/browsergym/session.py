"""One episode in its own browser context. Public methods may be called from any thread but Playwright's."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

from browsergym.core.action.utils import get_elem_by_bid
from playwright.sync_api import Error, Page

from pipeline.envs.browsergym.actions import BrowserAction, Element
from pipeline.envs.browsergym.axtree import read_axtree
from pipeline.envs.browsergym.browser import Browser
from pipeline.envs.browsergym.settings import BrowserGymSettings

CHAT_ROLES = {"send_msg_to_user": "assistant", "report_infeasible": "infeasible"}
POLL_SECONDS = 0.02


class StepResult(NamedTuple):
    tree: str
    elements: dict[str, Element]
    valid: bool = True
    reward: float = 0.0
    done: bool = False


class BrowserSession:
    def __init__(self, browser: Browser, settings: BrowserGymSettings, task: Any) -> None:
        self._browser, self._settings, self._task = browser, settings, task
        options = {"viewport": task.viewport, "locale": task.locale, "timezone_id": task.timezone_id}
        self._context = browser.run_in_thread(lambda: browser.create_context(**options))

    def reset(self) -> tuple[str, StepResult]:
        """Return the instruction and the first observation."""
        instruction, _ = self._browser.run_in_thread(lambda: self._task.setup(page=self._context.new_page()))
        self._chat = [{"role": "user", "message": instruction}]
        self._wait_for_page_load()
        return instruction, self._browser.run_in_thread(self._read_page)

    def step(self, action: BrowserAction) -> StepResult:
        valid = False
        # For example, a click on a covered element. If the browser has crashed, the calls below raise.
        with suppress(Error, ValueError):
            self._browser.run_in_thread(self._execute_action, action)
            valid = True
        self._wait_for_page_load()
        return self._browser.run_in_thread(self._evaluate_step, action)._replace(valid=valid)

    def close(self) -> None:
        with suppress(Error):  # a crashed browser has nothing to close
            self._browser.run_in_thread(self._task.teardown)
            self._browser.run_in_thread(self._context.close)

    def _wait_for_page_load(self) -> None:
        # Short waits let other episodes use Playwright's thread. time.sleep would not dispatch routed requests.
        deadline = time.monotonic() + self._settings.settle_seconds
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), POLL_SECONDS)
            self._browser.run_in_thread(lambda timeout: self._page.wait_for_timeout(timeout), 1000 * seconds)
            if time.monotonic() >= deadline:
                break
        self._browser.run_in_thread(lambda: self._page.wait_for_load_state("domcontentloaded"))

    # The members below run in Playwright's thread.

    @property
    def _page(self) -> Page:
        """The most recently opened tab."""
        return self._context.pages[-1]

    def _read_page(self) -> StepResult:
        # A MiniWoB URL would only reveal the package's installation path.
        return StepResult(*read_axtree(self._page, with_urls=not self._settings.is_miniwob))

    def _execute_action(self, action: BrowserAction) -> None:
        if action.verb in CHAT_ROLES:
            self._chat.append({"role": CHAT_ROLES[action.verb], "message": action.arguments[0]})
            return
        if action.verb == "go_back":
            self._page.go_back()
            if self._page.url == "about:blank":
                self._page.go_forward()
                raise ValueError("the history has no previous page")
            return
        element, text = get_elem_by_bid(self._page, action.arguments[0]), action.arguments[-1]
        timeout = self._task.timeout
        match action.verb:
            case "click":
                element.click(timeout=timeout)
            case "hover":
                element.hover(timeout=timeout)
            case "fill":
                element.fill(text, timeout=timeout)
            case "press":
                element.press(text, timeout=timeout)
            case "select_option":
                element.select_option(label=text, timeout=timeout)

    def _evaluate_step(self, action: BrowserAction) -> StepResult:
        if not self._browser.is_url_allowed(self._page.url):
            return StepResult("", {}, done=True)
        reward, done, _, _ = self._task.validate(self._page, self._chat)
        if done or action.verb == "report_infeasible":
            return StepResult("", {}, reward=float(reward), done=True)
        return self._read_page()
