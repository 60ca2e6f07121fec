"""Mode entries: class selection, and merging with the shared section."""

import pytest
from pydantic import TypeAdapter

from pipeline.common.errors import InputError
from pipeline.lifetimes.base import MODE_LOADER, AnyMode, load_mode_class, merge_mode_entry

MODE_ADAPTER = TypeAdapter(AnyMode)


def test_builtin_kinds_exclude_helper_modules():
    assert MODE_LOADER.list_builtin_kinds() == ["everything", "nothing", "revised", "reward_gated"]
    with pytest.raises(InputError, match="unknown kind 'revision': did you mean 'revised'"):
        load_mode_class("revision")


@pytest.mark.parametrize("kind", MODE_LOADER.list_builtin_kinds())
def test_entry_round_trips_through_json_with_the_shared_training_keys(kind):
    mode = load_mode_class(kind)(replay=2, replay_apart=True, inertia=0.5, threshold=0, page_weight=0)
    assert mode.consolidate == kind
    assert MODE_ADAPTER.validate_json(MODE_ADAPTER.dump_json(mode)) == mode


def test_entry_overrides_nested_shared_keys():
    shared = {"consolidate": "everything", "lr": 1.0, "memory": {"count": 2, "shown": 3}}
    assert merge_mode_entry(shared, {"lr": 2.0, "memory": {"count": 1}}) == {
        "consolidate": "everything",
        "lr": 2.0,
        "memory": {"count": 1, "shown": 3},
    }


def test_shared_revision_keys_reach_only_the_revised_mode():
    shared = {"revision_steps": 7, "episodes": 3}
    assert merge_mode_entry(shared, {}) == {"episodes": 3}
    assert merge_mode_entry(shared, {"consolidate": "revised"}) == shared | {"consolidate": "revised"}


def test_revision_key_on_another_entry_is_rejected():
    with pytest.raises(ValueError, match="unknown key 'revision_steps'"):
        MODE_ADAPTER.validate_python(merge_mode_entry({}, {"consolidate": "everything", "revision_steps": 7}))


def test_unknown_shared_key_is_rejected_with_a_suggestion():
    with pytest.raises(ValueError, match="unknown key 'episods': did you mean 'episodes'"):
        merge_mode_entry({"episods": 3}, {})


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"consolidate": "everything"}, set()),
        ({"consolidate": "revised"}, {"admissible_actions", "branching"}),
        ({"memory": {"source": "exploration"}, "offline": True}, {"admissible_actions"}),
    ],
)
def test_required_capabilities_follow_the_settings(entry, expected):
    assert MODE_ADAPTER.validate_python(entry).list_required_capabilities() == expected
