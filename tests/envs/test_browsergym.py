"""Runs BrowserGym in Chromium. A mock site on the loopback interface replaces WebArena's."""

import importlib.util
import itertools
import math
import os
import re
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import ModuleType, SimpleNamespace

import gymnasium
import pytest
import yaml
from pydantic import ValidationError
lazy from browsergym.core.registration import register_task
lazy from browsergym.core.task import AbstractBrowserTask

from pipeline import tables
from pipeline.common.errors import InputError
from pipeline.envs.browsergym import SETTINGS, actions, tasks
from pipeline.envs.browsergym.experts import EXPERTS
from pipeline.envs.browsergym.settings import NONDETERMINISTIC_TASKS
from pipeline.experience.collection import Experience
from pipeline.experience.demonstrations import run_expert_episode
from pipeline.records import Episode, Memory
from tests.envs.support import ConcurrentContract, prepare_and_open
from tests.support import ROOT, build_method, create_scripted_context, load_default_config
from tests.workflow.project import Project

requires_browsergym = pytest.mark.skipif(
    not (
        importlib.util.find_spec("browsergym")
        and importlib.util.find_spec("miniwob")
        and shutil.which("chromium")
    ),
    reason="needs BrowserGym and chromium: see docs/browsergym.md",
)


def load_preset(name):
    return yaml.safe_load((ROOT / f"config/{name}.yaml").read_text())


def open_env(directory, **entry):
    return prepare_and_open(SETTINGS(**{"settle_seconds": 0} | entry), directory)


@pytest.fixture(scope="module")
def settings():
    return SETTINGS(settle_seconds=0)


@pytest.fixture(scope="module")
def prepared_directory(settings, tmp_path_factory):
    settings.prepare(None, directory := tmp_path_factory.mktemp("miniwob"))
    return directory


@pytest.fixture(scope="module")
def env(settings, prepared_directory):
    with settings.open(prepared_directory) as env:
        yield env


@requires_browsergym
@pytest.mark.slow
class TestMiniWob(ConcurrentContract):
    def crash(self, env, monkeypatch):
        def get_process_info():
            return env._browser._chromium.new_browser_cdp_session().send("SystemInfo.getProcessInfo")

        processes = env._browser.run_in_thread(get_process_info)["processInfo"]
        (browser_process,) = (process for process in processes if process["type"] == "browser")
        os.kill(browser_process["id"], signal.SIGKILL)


@pytest.mark.parametrize(
    "text",
    [
        "goto('file:///a/file')",
        "upload_file('1', 'a/file')",
        "page.click('1')",
        "click('1'); click('2')",
        "click('1')\nclick('2')",
        "click(str(1))",
        "fill('1', f'{page}')",
        "fill('1', '\\ud800')",
        "click('1', button='right')",
        "click(*'1')",
        "click(None)",
        "click()",
        "go_back()",
        "click('\0')",
        "(" * 500,
        "",
    ],
    ids=lambda text: repr(text[:20]),
)
def test_parse_action_rejects_unknown_verbs_and_non_literal_arguments(text):
    assert actions.parse_action(text, actions.ELEMENT_VERBS) is None


def test_action_has_canonical_form():
    assert str(actions.parse_action(' fill( 14,"it\'s")', actions.ELEMENT_VERBS)) == "fill('14', \"it's\")"


def test_docs_list_every_key_and_expert():
    documented_names = re.findall(r"`([\w-]+)[`:]", (ROOT / "docs/browsergym.md").read_text())
    assert {*SETTINGS.model_fields, *(name.removeprefix("miniwob.") for name in EXPERTS)} <= set(
        documented_names
    )


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({}, {"branching", "expert"}),
        ({"tasks": ["miniwob.use-slider"]}, {"branching"}),
        ({"tasks": ["miniwob.click-button", "miniwob.terminal"]}, set()),
        (
            {"tasks": ["miniwob.click-button", "miniwob.terminal"], "ood_tasks": ["miniwob.t*"]},
            {"branching", "expert"},
        ),
        ({"tasks": ["webarena.*"], "test_tasks": ["webarenalite.*"], "ood_tasks": []}, set()),
    ],
)
def test_capabilities_depend_on_training_tasks(entry, expected):
    assert SETTINGS(**entry).capabilities == {"admissible_actions", "summary"} | expected


@requires_browsergym
def test_nondeterministic_tasks_match_registry():
    tasks.register_tasks(SETTINGS())
    specs = [spec for name, spec in gymnasium.registry.items() if name.startswith("browsergym/miniwob.")]
    assert {spec.name for spec in specs if spec.nondeterministic} == NONDETERMINISTIC_TASKS


@requires_browsergym
@pytest.mark.slow
def test_settle_delay_does_not_block_other_episodes(env, monkeypatch):
    """The first episode's clock stands still until the second episode has finished."""
    is_waiting, may_continue = threading.Event(), threading.Event()

    def read_clock():
        if not threading.current_thread().name.startswith("waiting"):
            return next(ticks)
        is_waiting.set()
        return math.inf if may_continue.is_set() else 0

    ticks = itertools.count(step=3600)
    monkeypatch.setattr("pipeline.envs.browsergym.session.time", SimpleNamespace(monotonic=read_clock))
    monkeypatch.setattr(env, "_settings", SETTINGS(settle_seconds=60))
    with env.spawn() as waiting_env, env.spawn() as other_env, ThreadPoolExecutor(1, "waiting") as executor:
        future = executor.submit(waiting_env.reset, options={"goal": "miniwob.enter-text/0"})
        try:
            assert is_waiting.wait(timeout=120)
            assert run_expert_episode(other_env, "miniwob.enter-text/0", 8).success and not future.done()
        finally:
            may_continue.set()
        assert future.result()[0].startswith('Task: Enter "Myron"')


def test_only_miniwob_preset_has_test_expert():
    has_test_expert = [
        load_default_config(**load_preset(name)).envs[name].has_test_expert
        for name in ("miniwob", "webarena")
    ]
    assert has_test_expert == [True, False]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"tasks": ["openended"]}, "should match pattern"),
        ({"tasks": ["webarena.1"]}, "ood_tasks: one entry cannot mix"),
        ({"tasks": ["webarena.1"], "ood_tasks": []}, "test_tasks: required for WebArena"),
    ],
)
def test_inconsistent_task_lists_are_rejected(entry, message):
    with pytest.raises(ValidationError, match=message):
        SETTINGS(**entry)


def test_missing_package_error_names_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "browsergym.utils.obs", None)
    with pytest.raises(InputError, match="pip install --no-deps browsergym-core"):
        open_env(tmp_path)


@requires_browsergym
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"tasks": ["miniwob.click-buton"]}, "did you mean 'miniwob.click-button'"),
        ({"tasks": ["miniwob.focus-text"]}, "no training task remains"),
        ({"chromium": "no/such/program"}, "executable 'no/such/program' not found"),
    ],
)
def test_invalid_entry_error_names_cause(tmp_path, entry, message):
    with pytest.raises(InputError, match=message):
        open_env(tmp_path, **entry)


@requires_browsergym
def test_held_out_tasks_are_excluded_from_train_and_tasks_are_interleaved(tmp_path):
    env = open_env(tmp_path, tasks=["miniwob.enter-*"], test_tasks=["miniwob.enter-text"])
    names = {split: [goal.partition("/")[0] for goal in env.goals(split)] for split in env.splits}
    assert set(names["test"]) == {"miniwob.enter-text"} and "miniwob.enter-password" in names["ood"]
    assert not set(names["train"]) & {*names["test"], *names["ood"]}
    assert set(names["train"][: len(set(names["train"]))]) == set(names["train"])


@requires_browsergym
def test_fill_inserts_literal_text_and_inapplicable_actions_are_invalid(env):
    with env.spawn() as episode_env:
        page, _ = episode_env.reset(options={"goal": "miniwob.enter-text/0"})
        assert page.startswith('Task: Enter "Myron"') and "file:" not in page
        assert episode_env.list_admissible_actions() == ["click('14')", "click('15')"]
        assert episode_env.list_action_templates() == [("fill('14', '", "')")]
        for action in (
            "click('99')",
            "fill('15', 'x')",
            "press('14', 'Control+V')",
            "select_option('14', 'x')",
        ):
            assert not episode_env.step(action)[-1]["valid"]
        assert "value='\"); <b>{0}'" in episode_env.step("fill('14', '\"); <b>{0}')")[0]
        assert episode_env.step("click(15)")[1:3] == (0.0, True) and not episode_env.outcome().success


@requires_browsergym
@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERTS)
def test_expert_succeeds(env, name):
    with env.spawn() as episode_env:
        assert all(run_expert_episode(episode_env, f"{name}/{seed}", 8).success for seed in (5, 6))


@requires_browsergym
@pytest.mark.slow
def test_sixteen_episodes_share_one_browser(env):
    with ExitStack() as stack:
        batch = [stack.enter_context(env.spawn()) for _ in range(16)]
        pages = [episode_env.reset(options={"goal": "miniwob.enter-text/0"})[0] for episode_env in batch]
        assert (
            len(set(pages)) == 1
            and len(env._browser.run_in_thread(lambda: env._browser._chromium.contexts)) == 16
        )
        batch[0].step("fill('14', 'Myron')")
        assert [episode_env.step("click('15')")[1] for episode_env in batch] == [1] + [0] * 15
    assert not env._browser.run_in_thread(lambda: env._browser._chromium.contexts)


@requires_browsergym
@pytest.mark.slow
def test_nondeterministic_task_resets_but_rejects_branch_and_expert(tmp_path):
    with open_env(tmp_path, ood_tasks=["miniwob.terminal"]) as env:
        assert "terminal" in env.reset(options={"goal": env.goals("ood")[0]})[0]
        with pytest.raises(InputError, match="not deterministic"):
            env.branch()
        with pytest.raises(InputError, match="has no expert"):
            env.generate_expert_actions(None)


@requires_browsergym
@pytest.mark.slow
def test_link_outside_miniwob_directory_is_blocked(env, tmp_path):
    (private_path := tmp_path / "private.html").write_text("not for the agent")
    add_link_script = "url => document.body.insertAdjacentHTML('beforeend', `<a href='${url}'>more</a>`)"
    with env.spawn() as episode_env:
        episode_env.reset(options={"goal": "miniwob.enter-text/0"})
        env._browser.run_in_thread(
            lambda: episode_env._session._page.evaluate(add_link_script, private_path.as_uri())
        )
        episode_env.step("hover('14')")
        page, _, terminated, _, info = episode_env.step(episode_env.list_admissible_actions()[-1])
        assert info["subject"] == "link"
        assert "link 'more'" in page and "not for the agent" not in page and not terminated


@contextmanager
def serve_directory(directory):
    """Yield the URL at which `directory` is serve_directory, and the list of requested paths."""
    requested_paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requested_paths
        finally:
            server.shutdown()


@pytest.fixture
def external_requests(tmp_path, monkeypatch):
    """Register WebArena's task names on a mock site. Yield the requests to a second, disallowed site."""

    class PriceQuestionTask(AbstractBrowserTask):
        def setup(self, page):
            page.goto(site)
            return "What does the kite cost?", {}

        def validate(self, page, chat_messages):
            answered = chat_messages[-1]["role"] == "assistant"
            return float(answered and chat_messages[-1]["message"] == "19"), answered, "", {}

    with (
        serve_directory(tmp_path) as (site, _),
        serve_directory(tmp_path) as (external_site, external_requests),
    ):
        (tmp_path / "index.html").write_text(
            f'<a href="kite.html">Kite</a> <a href="{external_site}">Elsewhere</a>'
        )
        (tmp_path / "kite.html").write_text("It costs 19.")
        for variable in tasks.SITE_VARIABLES:
            monkeypatch.setenv(variable, site)
        names = [f"webarena.{number}" for number in range(12)] + ["webarenalite.4"]
        for name in names:
            monkeypatch.setitem(sys.modules, f"browsergym.{name.partition('.')[0]}", ModuleType(name))
            register_task(name, PriceQuestionTask)
        yield external_requests
        for name in names:
            del gymnasium.registry[f"browsergym/{name}"]


@requires_browsergym
@pytest.mark.slow
def test_webarena_loads_only_allowed_sites_and_rejects_branch(tmp_path, external_requests, monkeypatch):
    entry = load_preset("webarena")["envs"]["webarena"]
    with open_env(tmp_path / "data", **entry) as env:
        assert env.goals("test") == ["webarenalite.4/0"]
        assert sorted(env.goals("train") + env.goals("validation")) == sorted(
            f"webarena.{number}/0" for number in range(12) if number != 4
        )
        env.reset(options={"goal": "webarenalite.4/0"})
        assert not env.step("go_back()")[-1]["valid"]
        kite_action, external_action = env.list_admissible_actions()
        assert "link 'Kite'" in env.step(external_action)[0] and not external_requests
        assert "It costs 19." in env.step(kite_action)[0]
        with pytest.raises(InputError, match="a reset does not undo"):
            env.branch()
        assert env.step("send_msg_to_user('19')")[1:3] == (1.0, True)
    monkeypatch.delenv("WA_MAP")
    with pytest.raises(InputError, match="set WA_MAP"):
        open_env(tmp_path / "data", **entry)


@requires_browsergym
@pytest.mark.slow
def test_workflow_runs_prompted_agents_and_cer_from_preset(tmp_path, llama_directory):
    project = Project(tmp_path, llama_directory, **load_preset("miniwob"), evaluation={"goals": 2})
    project.config["envs"]["miniwob"]["max_steps"] = 2
    cells = [f"results/miniwob/tiny/{cell}/seed0" for cell in ("act/N0", "react/N0", "cer_offline/N2")]
    project.run(*(f"{cell}/episodes.parquet" for cell in cells), "--cores", "1")
    for cell in cells:
        episodes = tables.read(tmp_path / cell / "episodes.parquet", Episode)
        assert [episode.template for episode in episodes] == ["miniwob.click-button", "miniwob.enter-text"]
        assert all(
            episode.status != "env_error" and "RootWebArea" in episode.turns[0].page for episode in episodes
        )
    assert tables.read(tmp_path / cells[-1] / "buffer.parquet", Memory)


@requires_browsergym
@pytest.mark.slow
@pytest.mark.parametrize("name", ["act", "react", "chat_act", "cer_offline"])
def test_policy_actions_reach_the_browser(env, llama_directory, name):
    """The replies are scripted, because a random model produces no valid action."""
    replies = ["fill(14, 'Myron')\n", "click(15)\n"]
    method = build_method(name)
    context = create_scripted_context(
        env, llama_directory, [f"{'Action: ' * (method.agent.format != 'react')}{reply}" for reply in replies]
    )
    memory = Memory(0, "skill", "Enter text into a field", "Fill it in first.", "kept")
    (episode,) = method.evaluate(context, Experience(buffer=[memory]), ["miniwob.enter-text/0"])
    assert episode.success and [turn.event for turn in episode.turns] == ["fill", "click"]
    assert ("Fill it in first." in context.backend.decode_prompts()[0]) == (name == "cer_offline")
