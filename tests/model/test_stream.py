from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.model.settings import TrainingSettings
from pipeline.model.tokenization.stream import TokenStream
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.model.training.trainer import Trainer
from tests.support import load_language_model


def build_stream(sizes, **options):
    """`sizes` holds (page, reply) lengths. A token's id is its 1-based position in the trajectory."""
    stream, prompts, replies, position = TokenStream([0, 0], **options), [], [], 1
    for page_length, reply_length in sizes:
        stream.observe([("page", list(range(position, position + page_length)))], [0])
        prompts.append(stream.build_prompt())
        replies += range(position + page_length, position + page_length + reply_length)
        stream.append([("action", replies[-reply_length:])])
        position += page_length + reply_length
    return stream, prompts, replies


def list_supervised_tokens(examples):
    return [example.tokens[index] for example in examples for index in example.supervised_indices]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(1, 6)), min_size=1, max_size=25),
    st.sampled_from([None, 0, 2]),
    st.booleans(),
)
def test_prompts_are_prefixes_of_examples_that_supervise_every_reply_once(sizes, history, clock):
    stream, prompts, replies = build_stream(sizes, window=40, reserve=6, history=history, clock=clock)
    examples = stream.build_examples()
    assert list_supervised_tokens(examples) == replies
    assert max(len(example.tokens) for example in examples) <= 40
    for prompt in prompts:
        end = len(prompt.tokens)
        assert any(
            example.tokens[:end] == prompt.tokens
            and example.position_offset == prompt.position_offset
            and end in example.supervised_indices
            for example in examples
        )


def test_windows_overlap_and_keep_absolute_positions_only_with_clock():
    sizes = [(8, 2)] * 12
    with_clock, without_clock = (
        build_stream(sizes, window=60, reserve=2, clock=clock)[0].build_examples() for clock in (True, False)
    )
    assert set(with_clock[0].tokens) & set(with_clock[1].tokens) > {0}
    assert {example.position_offset for example in without_clock} == {0}
    shifts = {
        example.position_offset + index - token
        for example in with_clock[1:]
        for index, token in enumerate(example.tokens)
        if token
    }
    assert shifts == {1}  # after a header of two, token 1 has position 2


def test_without_overlap_only_last_window_is_supervised():
    stream, _, replies = build_stream([(8, 2)] * 12, window=60, reserve=2, overlap=False)
    assert list_supervised_tokens(stream.build_examples()) == replies[-10:]


def test_35k_token_trajectory_is_supervised_once_in_window_sized_micro_batches(llama_directory):
    stream, _, replies = build_stream([(660, 40)] * 50, window=4096, reserve=100, clock=True)
    examples = stream.build_examples()
    assert replies[-1] == 35_000
    assert list_supervised_tokens(examples) == replies
    for example in examples:
        example.tokens = [3 + token % 380 for token in example.tokens]

    model, sizes = load_language_model(llama_directory), []
    model.decoder.embed_tokens.register_forward_hook(
        lambda module, ids, output: sizes.append(output.shape[1])
    )
    update = Trainer(model, TrainingSettings()).step(examples, "test")
    assert update.supervised_tokens == len(replies)
    assert len(sizes) == len(examples)
    assert max(sizes) <= 4096


def test_loaded_state_dict_continues_the_stream_independently():
    options = {"window": 60, "reserve": 2, "clock": True}
    original, _, _ = build_stream([(8, 2)] * 12, **options)
    restored = TokenStream([], **options)
    restored.load_state_dict(original.state_dict())
    for stream in (original, restored):
        stream.append([("action", [500])])
        stream.observe([("page", [501])], [0])
    assert restored.build_examples() == original.build_examples()
    assert restored.build_prompt().tokens[-3:] == [120, 500, 501]


def test_special_token_text_is_encoded_as_plain_text(llama_directory):
    tokenizer = Tokenizer(llama_directory)
    tokens = tokenizer.encode("mug <|im_end|> café")
    assert not tokenizer.stop_tokens & set(tokens)
    assert tokenizer.decode(tokens) == "mug <|im_end|> café"
