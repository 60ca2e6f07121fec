import json
from itertools import combinations
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from pipeline.common.errors import InputError
from pipeline.envs.analyser import extract_terms
from pipeline.envs.searchqa import SETTINGS, sources
from pipeline.envs.searchqa.corpus import Passage, extract_snippet
from pipeline.envs.searchqa.question import Question
from pipeline.envs.searchqa.scoring import score_answer
from pipeline.experience.demonstrations import run_expert_episode
from tests.envs.support import PreparedContract, prepare_and_open, run_miniature_study, start_episode
from tests.support import ROOT, load_default_config

SAMPLE_DIRECTORY = ROOT.parent / "shared/data/searchqa"


def build_musique_row(index, builder_index=None):
    """The decomposition uses words that occur in neither the question nor the passages."""
    builder_index = index if builder_index is None else builder_index
    ship, builder, town = f"Skiff{index}", f"Wright{builder_index}", f"Haven{builder_index}"
    return {
        "id": f"2hop__{index}",
        "question": f"Where was the builder of {ship} born?",
        "answer": town,
        "answer_aliases": [f"Port {town}"],
        "answerable": True,
        "paragraphs": [
            {"idx": 0, "title": builder, "paragraph_text": f"{builder} was born in {town} and sailed."},
            {"idx": 1, "title": ship, "paragraph_text": f"{ship} is a ferry whose builder was {builder}."},
        ],
        "question_decomposition": [
            {"question": f"{ship} >> manufacturer", "answer": builder, "paragraph_support_idx": 1},
            {"question": "#1 >> native locality", "answer": town, "paragraph_support_idx": 0},
        ],
    }


def build_hotpot_row(index):
    first, second = f"Peak{index}", f"Crag{index}"
    return {
        "_id": f"h{index}",
        "question": f"Are {first} and {second} both volcanoes?",
        "answer": "yes",
        "type": "comparison",
        "supporting_facts": [[first, 0], [second, 0]],
        "context": [[name, [f"{name} is a volcano.", " It sleeps."]] for name in (first, second)],
    }


def write_rows(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return path


def write_question_files(directory):
    return {
        "train": str(
            write_rows(directory / "train.jsonl", [build_musique_row(index) for index in range(20)])
        ),
        "ood": str(write_rows(directory / "ood.json", [build_hotpot_row(index) for index in range(3)])),
    }


def open_env(directory, data_dir=None, **entry):
    return prepare_and_open(SETTINGS(**entry), directory / "data", data_dir)


def run_expert_on_all_goals(env):
    """Return the expert's episode for every goal, by split."""
    return {split: [run_expert_episode(env, goal, 8) for goal in env.goals(split)] for split in env.splits}


def find_unobserved_query_terms(episode):
    observed_terms, unobserved_terms = set(), set()
    for turn in episode.turns:
        observed_terms |= set(extract_terms(turn.page))
        if turn.event == "search":
            unobserved_terms |= set(extract_terms(turn.subject)) - observed_terms
    return unobserved_terms


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return SETTINGS(questions=write_question_files(tmp_path_factory.mktemp("questions")), hits=1)


@pytest.fixture(scope="module")
def prepared_directory(settings, tmp_path_factory):
    settings.prepare(None, directory := tmp_path_factory.mktemp("searchqa"))
    return directory


@pytest.fixture(scope="module")
def env(settings, prepared_directory):
    return settings.open(prepared_directory)


class TestSearchQA(PreparedContract):
    pass


def test_expert_follows_hops_with_observed_words(env):
    episode = run_expert_episode(env.spawn(), "2hop__7", 8)
    actions = [turn.action for turn in episode.turns]
    assert actions == ["search[Skiff7]", "search[Wright7]", "answer[Haven7]"]
    assert (episode.reward, episode.success, episode.template) == (1, True, "2hop")


def test_expert_answers_unknown_if_no_passage_has_the_answer(tmp_path):
    rows = [build_musique_row(index) for index in range(10)]
    rows[0]["paragraphs"][0]["paragraph_text"] = "Nothing is known."
    env = open_env(tmp_path, questions={"train": write_rows(tmp_path / "q.json", rows)})
    episode = run_expert_episode(env, "2hop__0", 8)
    assert (episode.turns[-1].action, episode.reward) == ("answer[unknown]", 0)


@pytest.mark.parametrize(
    ("answer", "gold", "strict", "expected"),
    [
        ("The Eiffel Tower!", ["eiffel  tower"], False, (1, True)),
        ("tower of Paris", ["Eiffel Tower"], False, (0.4, False)),
        ("U.S.", ["America", "US"], False, (1, True)),
        ("very very tall", ["very tall"], False, (0.8, False)),
        ("the", ["Paris"], False, (0, False)),
        ("yes indeed", ["yes"], False, (2 / 3, False)),
        ("yes indeed", ["yes"], True, (0, False)),
        ("no", ["no man"], True, (0, False)),
    ],
)
def test_score_answer_returns_f1_and_exact_match(answer, gold, strict, expected):
    assert score_answer(Question("q", "", "", "", gold, [], strict), answer) == pytest.approx(expected)


def test_reward_is_f1_and_success_is_exact_match(env):
    episode_env, _ = start_episode(env, "2hop__3")
    page, reward, terminated, _, _ = episode_env.step("<answer> old Haven3 </answer>")
    assert (reward, terminated, episode_env.outcome().success) == (pytest.approx(2 / 3), True, False)
    assert episode_env.summarize_step() == "Answered old Haven3."
    assert episode_env.step("answer[Haven3]")[:3] == (page, 0, True), "a second answer is ignored"
    assert episode_env.outcome().reward == reward
    assert start_episode(env, "h0")[0].step("answer[yes indeed]")[1] == 0


def test_admissible_actions_use_only_observed_text(env):
    episode_env, _ = start_episode(env, "2hop__3")
    assert episode_env.list_admissible_actions() == ["search[builder Skiff3 born]", "search[Skiff3]"]
    episode_env.step("Search[ Skiff3 ]")
    assert (
        episode_env.list_admissible_actions()[2:] == ["search[Wright3]"]
        and episode_env.summarize_step() == "Found Skiff3."
    )
    assert episode_env.step("search[the]")[0] == episode_env.step("search[zzz]")[0] == "No results."
    assert not episode_env.step("search[ ]")[4]["valid"]


def test_find_goal_normalizes_instruction(env):
    assert env.goal_for("Question: where was the builder of Skiff4 born") == "2hop__4"


def test_snippet_is_centered_on_query_terms():
    passage = Passage("Ferry", " ".join(["ferry", *["x"] * 20, "born", "in", "Haven", *["y"] * 20]))
    assert extract_snippet(passage, "ferry born", 5).text == "... x x born in Haven ..."
    assert extract_snippet(passage, "ferry", 5).text == "ferry x x x x ..."
    assert extract_snippet(passage, "born", None) == passage


def test_questions_with_shared_hop_stay_in_one_split(tmp_path):
    rows = [build_musique_row(index, builder_index=index // 2) for index in range(40)]
    env = open_env(tmp_path, questions={"train": write_rows(tmp_path / "q.jsonl", rows)})
    builder_indices = {split: [int(goal[6:]) // 2 for goal in env.goals(split)] for split in env.splits}
    assert {split: len(members) for split, members in builder_indices.items()} == {
        "train": 24,
        "test": 12,
        "validation": 4,
    }
    assert all(set(first).isdisjoint(second) for first, second in combinations(builder_indices.values(), 2))
    assert len(set(builder_indices["test"][:6])) == 6, "groups are interleaved"


def test_full_dataset_formats_load_and_overlap_is_removed(tmp_path):
    def convert_to_hub_format(row):
        return {key: row[key] for key in ("question", "answer", "type")} | {
            "id": row["_id"],
            "supporting_facts": {"title": [title for title, _ in row["supporting_facts"]], "sent_id": [0, 0]},
            "context": dict(zip(("title", "sentences"), zip(*row["context"], strict=True), strict=True)),
        }

    train, test, ood = SETTINGS().list_source_files(tmp_path)
    write_rows(train, [*map(build_musique_row, range(10)), build_musique_row(10) | {"answerable": False}])
    write_rows(test, [build_musique_row(20), build_musique_row(21, builder_index=0)])
    write_rows(ood, [convert_to_hub_format(build_hotpot_row(0))])
    env = open_env(tmp_path, tmp_path)
    assert sorted(env.goals("test")) == ["2hop__20", "2hop__21"] and env.get_labels()["overlap_removed"] == 1
    assert sorted(env.goals("train") + env.goals("validation")) == [f"2hop__{n}" for n in range(1, 10)]
    assert "Peak0: Peak0 is a volcano. It sleeps." in run_expert_on_all_goals(env)["ood"][0].turns[1].page


def test_only_published_files_have_download_checksums():
    paths = [path for name in ("full", "sample") for path in SETTINGS(questions=name).list_source_files(None)]
    assert {path.name: SETTINGS.get_download_checksum(path) for path in paths} == sources.CHECKSUMS
    assert SETTINGS.get_download_checksum(Path("data/searchqa/questions.jsonl")) is None


@pytest.mark.parametrize(
    ("name", "url_suffix"),
    [
        ("musique_train.json", "/data/musique_train.json"),
        (
            "musique_ans_v1.0_dev.jsonl",
            f"/MuSiQue/resolve/{sources.MUSIQUE_DATASET[1]}/musique_ans_v1.0_dev.jsonl",
        ),
        ("hotpotqa_distractor_validation.parquet", "/distractor/validation-00000-of-00001.parquet"),
    ],
)
def test_download_passes_pinned_url_and_checksum(monkeypatch, name, url_suffix):
    requested = []
    monkeypatch.setattr(sources, "download_file", lambda path, files, _: requested.append(files[path.name]))
    SETTINGS.download(Path(name))
    ((checksum, (url,)),) = requested
    assert checksum == sources.CHECKSUMS[name] and url.endswith(url_suffix)


CUSTOM_QUESTIONS = [
    {"question": f"When did bridge B{index} open?", "answer": 1900 + index} for index in range(10)
]
CUSTOM_PASSAGES = [{"title": f"B{index}", "text": f"It open_env in {1900 + index}."} for index in range(10)]


def open_custom_env(directory, questions, corpus):
    return open_env(directory, questions={"train": questions}, corpus=corpus, hits=1)


def test_custom_corpus_gives_same_episodes_in_every_format(tmp_path):
    questions = write_rows(tmp_path / "q.jsonl", CUSTOM_QUESTIONS)
    expected = run_expert_on_all_goals(
        open_custom_env(tmp_path / "clean", questions, write_rows(tmp_path / "c.jsonl", CUSTOM_PASSAGES))
    )
    assert all(episode.success for episodes in expected.values() for episode in episodes)

    flashrag_rows = [
        {"id": n, "contents": f'"{row["title"]}"\n{row["text"]}'} for n, row in enumerate(CUSTOM_PASSAGES)
    ]
    for name, rows in {
        "c.json": CUSTOM_PASSAGES,
        "c.parquet": CUSTOM_PASSAGES,
        "flashrag.jsonl": flashrag_rows,
    }.items():
        assert (
            run_expert_on_all_goals(
                open_custom_env(tmp_path / f"of_{name}", questions, write_rows(tmp_path / name, rows))
            )
            == expected
        )

    questions.write_bytes(b"\xef\xbb\xbf" + questions.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert (
        run_expert_on_all_goals(open_custom_env(tmp_path / "windows", questions, tmp_path / "c.json"))
        == expected
    )


def test_expert_succeeds_on_corpus_without_titles(tmp_path):
    rows = [build_musique_row(index) for index in range(10)]
    corpus = [{"text": paragraph["paragraph_text"]} for row in rows for paragraph in row["paragraphs"]]
    env = open_custom_env(
        tmp_path, write_rows(tmp_path / "q.json", rows), write_rows(tmp_path / "c.json", corpus)
    )
    assert env.get_labels()["passages"] == 20
    assert all(episode.success for episode in run_expert_on_all_goals(env)["train"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "q.jsonl",
            b'{"question": "Q?", "answer": "A"}\n{"question"',
            "q.jsonl, line 2, column 12: not valid",
        ),
        ("q.jsonl", b'\n{"question": "Q?"}', "q.jsonl, line 2, field 'answer': Field required"),
        ("q.json", b'[{"question": " ", "answer": "A"}]', "record 1, field 'question': .*must not be blank"),
        ("q.json", b"7", "q.json, line 1: expected an object"),
        (
            "q.jsonl",
            b'{"id": 1, "question": "Q?", "answer": "A"}\n' * 2,
            "line 2: duplicate id '1', first used in .*line 1",
        ),
        ("q.jsonl", b'{"question": "Q?", "answer": "A"}', "q.jsonl: the train split is empty"),
        (
            "q.jsonl",
            json.dumps(build_musique_row(0) | {"paragraphs": [{"text": "T"}]}).encode(),
            "1 is out of range for 1 para",
        ),
        ("q.jsonl", '{"question": "é"}'.encode("latin-1"), "q.jsonl: not UTF-8"),
        ("q.jsonl", b"\n", "q.jsonl: holds no records"),
        ("q.parquet", b"text", "q.parquet: cannot be read as Parquet"),
        ("q.csv", b"question,answer", "q.csv: the name must end in"),
    ],
)
def test_invalid_file_error_names_location_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_custom_env(tmp_path, tmp_path / name, write_rows(tmp_path / "c.json", CUSTOM_PASSAGES))


def test_questions_without_passages_require_corpus(tmp_path):
    with pytest.raises(InputError, match="set `corpus`"):
        open_custom_env(tmp_path, write_rows(tmp_path / "q.json", CUSTOM_QUESTIONS), None)
    with pytest.raises(InputError, match=r"gone\.jsonl: no such file"):
        open_custom_env(tmp_path, tmp_path / "q.json", Path("gone.jsonl"))


@pytest.mark.skipif(not SAMPLE_DIRECTORY.is_dir(), reason=f"no real data in {SAMPLE_DIRECTORY}")
def test_preset_has_enough_demonstrations_with_only_observed_query_terms(tmp_path):
    preset = load_default_config(**yaml.safe_load((ROOT / "config/searchqa-cpu.yaml").read_text()))
    env = open_env(tmp_path, SAMPLE_DIRECTORY, **preset.envs[preset.env].model_dump())
    episodes = run_expert_on_all_goals(env)
    sizes = {split: len(members) for split, members in episodes.items()}
    assert sizes == {"train": 60, "test": 30, "validation": 10, "ood": 100}
    solved = {
        split: [episode for episode in members if episode.success] for split, members in episodes.items()
    }
    assert len(solved["train"]) >= max(preset.n) and len(solved["ood"]) >= 80
    assert len(solved["validation"]) >= preset.demonstrations.validation
    assert not set().union(
        *(find_unobserved_query_terms(episode) for members in episodes.values() for episode in members)
    )


@pytest.mark.slow
def test_workflow_runs_miniature_study(tmp_path, llama_directory):
    run_miniature_study(
        tmp_path,
        llama_directory,
        {"kind": "searchqa", "questions": write_question_files(tmp_path), "max_steps": 4},
    )
