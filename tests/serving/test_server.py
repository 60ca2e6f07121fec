import socket
import threading
import traceback

import pytest

from pipeline.agents.context import PromptContext
from pipeline.agents.rollout import run_episode
from pipeline.agents.settings import AgentSettings
from pipeline.common.errors import InputError
from pipeline.model.generation.requests import CompletionOutput, GenerationError, Request, request_completion
from pipeline.model.generation.server import ServerBackend
from pipeline.model.settings import ServerSettings
from pipeline.stages.runner import format_error_hint
from tests.serving.mock_server import Handler

API_KEY = "made-up-key-0123456789"
ECHO_REQUEST = Request([40, 41], 2)


def build_status_responder(status_code, text="no"):
    return lambda handler, body: handler.send_text(status_code, text)


def build_stream_responder(*events):
    def respond(handler, body):
        handler.send_text(200)
        for event in events:
            handler.send_event(**event)

    return respond


def wait_for_disconnect(handler, body):
    handler.rfile.read()  # returns when the client disconnects


TRANSIENT_ERRORS = {
    "HTTP 503": build_status_responder(503),
    "HTTP 429": build_status_responder(429),
    "ended without finish_reason": build_stream_responder({"choices": [{"text": "a", "token_ids": [40]}]}),
    "without finish_reason 'stop' or 'length'": build_stream_responder(
        {"choices": [{"text": "", "finish_reason": "abort"}]}
    ),
    "engine died": build_stream_responder({"error": {"message": "engine died"}}),
    "DecodeError": build_status_responder(200, "data: <html>\n"),
    "RemoteProtocolError": lambda handler, body: None,
    "no complete response": wait_for_disconnect,
}


@pytest.mark.parametrize("returns_token_ids", [True, False])
@pytest.mark.parametrize(
    ("server_text", "max_tokens", "text", "is_complete"),
    [
        ("\nclick[buy now]\nPage: the next", 40, "\nclick[buy now]\n", True),
        ("click[buy now]\n", 3, "click", False),
        ("click", 40, "click", True),
    ],
)
def test_output_ends_at_stop_pattern_max_tokens_or_server_stop(
    mock_server, create_backend, tokenizer, returns_token_ids, server_text, max_tokens, text, is_complete
):
    backend, mock_server.returns_token_ids = create_backend(), returns_token_ids
    prompt, expected = tokenizer.encode(server_text), tokenizer.encode(text)
    assert backend.run([request_completion(Request(prompt, max_tokens))]) == [
        CompletionOutput(expected, text, "stop" if is_complete else "length")
    ]
    assert backend.token_count == len(prompt) + len(expected)


def test_output_keeps_server_token_ids_through_end_of_turn(create_backend, tokenizer):
    token_ids = [
        token for letter in "Päge" for token in tokenizer.encode(letter)
    ] + tokenizer.chat_delimiters.end_of_turn
    assert create_backend().run([request_completion(Request([*token_ids, 40], 40))]) == [
        CompletionOutput(token_ids, "Päge")
    ]


def test_llama_cpp_token_ids_are_used_unless_they_split_a_character(mock_server, create_backend, tokenizer):
    backend, multibyte_ids = create_backend(), tokenizer.encode("\u2028")
    chunks = [("", 1), ("\u2028", multibyte_ids[-1]), ("", 0)]
    choices = [{"text": text, "logprobs": {"content": [{"id": token}]}} for text, token in chunks]
    mock_server.responders = [build_stream_responder({"choices": choices})]
    assert backend.run([request_completion(Request([40], 9))]) == [
        CompletionOutput([1, *multibyte_ids, 0], "\u2028")
    ]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"token_ids": [40, 41], "logprobs": {"token_logprobs": [-0.5, -2.0]}}, [-0.5, -2.0]),
        ({"logprobs": {"content": [{"id": 40, "logprob": -0.5}, {"id": 41, "logprob": -2.0}]}}, [-0.5, -2.0]),
        ({"token_ids": [40, 41]}, None),
        ({"logprobs": {"token_logprobs": [-0.5, -2.0]}}, None),  # no token ids to align them with
    ],
)
def test_logprobs_are_returned_if_requested_and_reported(
    mock_server, create_backend, tokenizer, choice, expected
):
    backend = create_backend(concurrency=1)
    mock_server.responders = [
        build_stream_responder(
            {"choices": [choice | {"text": tokenizer.decode([40, 41]), "finish_reason": "stop"}]}
        )
    ] * 2
    outputs = backend.run(
        request_completion(Request([40], 9, logprobs=logprobs)) for logprobs in (True, False)
    )
    assert [(output.token_ids, output.logprobs) for output in outputs] == [
        ([40, 41], expected),
        ([40, 41], None),
    ]


def test_stop_pattern_closes_connection(mock_server, create_backend, tokenizer):
    backend, disconnected = create_backend(), threading.Event()

    def send_unterminated_stream(handler, body):
        build_stream_responder({"choices": [{"text": "a\n", "token_ids": tokenizer.encode("a\n")}]})(
            handler, body
        )
        wait_for_disconnect(handler, body)
        disconnected.set()

    def send_two_requests():
        yield Request([40], 99)
        return (yield ECHO_REQUEST)

    # The second request succeeds only if the first connection was closed during the run.
    mock_server.responders = [
        send_unterminated_stream,
        lambda handler, body: disconnected.wait(10) and Handler.send_completion(handler, body),
    ]
    assert backend.run([send_two_requests()])[0].token_ids == ECHO_REQUEST.prompt_token_ids
    assert len(mock_server.request_bodies) == 2


def test_request_sets_sampling_parameters_explicitly(mock_server, create_backend):
    create_backend().run([request_completion(Request([40, 41], 7, temperature=0.8, seed=2**40 + 5))])
    expected = {"prompt": [40, 41], "max_tokens": 7, "temperature": 0.8, "seed": 5, "top_p": 1, "top_k": 0}
    assert mock_server.request_bodies[0].items() >= expected.items()


def test_jobs_run_up_to_concurrency_on_one_thread_with_ordered_results(mock_server, create_backend):
    backend, barrier = create_backend(concurrency=3, retries=0), threading.Barrier(3, timeout=10)
    active_counts, finished_indices, threads = [], [], set()

    def generate_tokens(body):
        barrier.wait()
        return body["prompt"]

    def echo_token(token):
        output = yield Request([token], 1)
        threads.add(threading.current_thread())
        return output.token_ids[0]

    def create_jobs():
        for token in range(40, 52):
            active_counts.append(len(active_counts) + 1 - len(finished_indices))
            yield echo_token(token)

    mock_server.generate_tokens = generate_tokens
    results = backend.run(create_jobs(), lambda index, result: finished_indices.append(index))
    assert (results, sorted(finished_indices)) == (list(range(40, 52)), list(range(12)))
    assert (max(active_counts), threads) == (3, {threading.current_thread()})


@pytest.mark.parametrize("cause", TRANSIENT_ERRORS)
def test_transient_error_is_retried_up_to_retries(mock_server, create_backend, cause):
    backend = create_backend(retries=1, timeout_seconds=1)
    mock_server.responders = [TRANSIENT_ERRORS[cause]]
    assert backend.run([request_completion(ECHO_REQUEST)])[0].token_ids == ECHO_REQUEST.prompt_token_ids
    mock_server.responders = [TRANSIENT_ERRORS[cause]] * 2
    with pytest.raises(GenerationError, match=cause):
        backend.run([request_completion(ECHO_REQUEST)])


def test_client_error_is_not_retried_and_fails_the_run(mock_server, create_backend, tokenizer, mini_shop):
    backend, context = create_backend(concurrency=1), PromptContext(mini_shop, 1, tokenizer)
    mock_server.responders, finished = (
        [Handler.send_completion, build_status_responder(400, "the prompt is too long")],
        {},
    )
    goals = mini_shop.goals("test")[:3]
    jobs = (run_episode(mini_shop, goal, context.create_policy(AgentSettings()), 1) for goal in goals)
    with pytest.raises(GenerationError, match="HTTP 400: the prompt is too long"):
        backend.run(jobs, finished.__setitem__)
    assert {index: episode.status for index, episode in finished.items()} == {0: "step_limit"}
    assert len(mock_server.request_bodies) == 2


def test_failed_request_cancels_other_requests_and_hint_says_to_run_again(mock_server, create_backend):
    backend = create_backend(retries=0, concurrency=2)
    mock_server.responders = [wait_for_disconnect, build_status_responder(500, "overloaded")]
    with pytest.raises(GenerationError) as error:
        backend.run(map(request_completion, [ECHO_REQUEST] * 9))
    hint = format_error_hint(error.value)
    assert f"{mock_server.url}: HTTP 500: overloaded" in hint and "run again" in hint
    assert len(mock_server.request_bodies) == 2


@pytest.mark.parametrize(
    "responder",
    [
        build_status_responder(401, f"wrong key {API_KEY[:12]}..."),
        build_status_responder(500, "x" * 275 + API_KEY),
        build_stream_responder({"error": f"Bearer {API_KEY}"}),
    ],
)
def test_api_key_is_sent_and_redacted_from_errors(
    mock_server, create_backend, monkeypatch, caplog, responder
):
    monkeypatch.setenv("SERVER_KEY", f"{API_KEY}\n")
    caplog.set_level("DEBUG")
    backend = create_backend(api_key_variable="SERVER_KEY", retries=0)
    mock_server.responders = [responder]
    with pytest.raises(GenerationError) as error:
        backend.run([request_completion(ECHO_REQUEST)])
    assert mock_server.authorization == f"Bearer {API_KEY}"
    assert API_KEY[:10] not in "".join(traceback.format_exception(error.value)) + caplog.text


def test_invalid_settings_raise_input_error_on_connect(mock_server, create_backend):
    with pytest.raises(InputError, match="api_key_variable") as error:
        create_backend(api_key_variable=API_KEY)
    assert API_KEY not in str(error.value)
    with pytest.raises(InputError, match="no model 'bases': did you mean 'base'"):
        create_backend(name="bases")
    mock_server.responders = [build_status_responder(401)]
    with pytest.raises(InputError, match="access refused"):
        create_backend()


def test_unreachable_server_raises_input_error(tokenizer):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        settings = ServerSettings(url=f"http://127.0.0.1:{bound_socket.getsockname()[1]}/v1", retries=0)
        with pytest.raises(InputError, match=r"server\.url: .*ConnectError"):
            ServerBackend(settings, "base", tokenizer, None)


def test_constrained_request_raises_input_error(create_backend):
    with pytest.raises(InputError, match="restricted=true needs constrained decoding"):
        create_backend().run([request_completion(Request([40], 1, constraint=lambda tokens: [41]))])
