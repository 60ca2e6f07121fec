"""Random token sequences with the structure and the varied lengths of WebShop episodes in the `text` view."""

import random
from dataclasses import dataclass

from pipeline.model.generation.requests import GenerationCoroutine, Request
from pipeline.model.tokenization.stream import Example

BRANCH_COUNT = 9  # the expert's action and K = 8 alternatives
STATES_PER_UPDATE = 4


@dataclass(frozen=True)
class Scale:
    tiny: bool
    vocab_size: int
    window: int
    rank: int
    episodes_per_update: int
    timed_update_count: int
    evaluation_episode_count: int

    def sample_tokens(self, rng: random.Random, low: int, high: int) -> list[int]:
        """Return between `low` and `high` token ids, scaled from a window of 4,096."""
        count = max(2, rng.randint(low, high) * self.window // 4096)
        return rng.choices(range(2, self.vocab_size), k=count)


# Window, rank and episodes per update are those of config/paper-9b.yaml.
FULL = Scale(
    False, 248_320, 4096, 256, episodes_per_update=8, timed_update_count=4, evaluation_episode_count=64
)
TINY = Scale(True, 256, 192, 4, episodes_per_update=2, timed_update_count=2, evaluation_episode_count=3)


@dataclass
class Script:
    """An episode: a header that all episodes share, then (page, reply) pairs."""

    header: list[int]
    turns: list[tuple[list[int], list[int]]]

    def get_context(self, turn_index: int) -> list[int]:
        """Return the tokens before the reply of a turn."""
        earlier = [token for page, reply in self.turns[:turn_index] for token in page + reply]
        return self.header + earlier + self.turns[turn_index][0]


def sample_script(scale: Scale, rng: random.Random) -> Script:
    script = Script(scale.sample_tokens(random.Random(0), 200, 200), [])
    length = len(script.header)
    for _ in range(rng.randint(STATES_PER_UPDATE, 10)):
        page, reply = scale.sample_tokens(rng, 60, 540), scale.sample_tokens(rng, 16, 96)
        if (length := length + len(page) + len(reply)) >= scale.window:
            break
        script.turns.append((page, reply))
    return script


def build_et_batch(scale: Scale, seed: int) -> list[Example]:
    """One example per episode, with the loss on its replies."""
    rng, examples = random.Random(seed), []
    for _ in range(scale.episodes_per_update):
        script = sample_script(scale, rng)
        example = Example(list(script.header), [0.0] * len(script.header))
        for page, reply in script.turns:
            example.tokens += page + reply
            example.weights += [0.0] * len(page) + [1.0] * len(reply)
        examples.append(example)
    return examples


def build_branched_batch(scale: Scale, seed: int) -> list[Example]:
    """As for `iwm`: from some states of one episode, several actions, with the loss on each next page."""
    rng = random.Random(seed)
    script = sample_script(scale, rng)
    examples = []
    for turn_index in rng.sample(range(len(script.turns)), STATES_PER_UPDATE):
        for _ in range(BRANCH_COUNT):
            prompt = script.get_context(turn_index) + scale.sample_tokens(rng, 6, 20)
            example = Example.completion(prompt, scale.sample_tokens(rng, 60, 540))
            examples.append(Example(example.tokens[: scale.window], example.weights[: scale.window]))
    return examples


def play_script(script: Script) -> GenerationCoroutine[Example]:
    """Generate replies of the script's lengths. Return the episode, with weight 1 on the generated tokens."""
    episode = Example(list(script.header), [0.0] * len(script.header))
    for page, reply in script.turns:
        output = yield Request(
            episode.tokens + page, len(reply), None, shared_prefix_length=len(script.header)
        )
        episode.tokens += page + output.token_ids
        episode.weights += [0.0] * len(page) + [1.0] * len(output.token_ids)
    return episode


def build_evaluation_jobs(scale: Scale, warm_up: bool) -> list[GenerationCoroutine[Example]]:
    """The warm-up has other episodes, and half as many."""
    rng = random.Random(-1 if warm_up else 100)
    count = scale.evaluation_episode_count // (2 if warm_up else 1)
    return [play_script(sample_script(scale, rng)) for _ in range(count)]
