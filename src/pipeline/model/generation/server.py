"""Generation on an OpenAI-compatible server, for frozen models. All coroutines run on one event loop."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.common.errors import InputError
from pipeline.common.settings import format_suggestion
from pipeline.model.generation.completions import AttemptError, Choice, CompletionsClient, LogProbs
from pipeline.model.generation.requests import CompletionOutput, GenerationCoroutine, GenerationError, Request
from pipeline.model.generation.sequence import Sequence
from pipeline.model.generation.served_adapter import serve_adapter
from pipeline.model.generation.workers import open_worker_pool
from pipeline.model.settings import ServerSettings
from pipeline.model.tokenization.tokenizer import Tokenizer

# Overrides the server's and the model's defaults, since the in-process engine applies none of these.
NEUTRAL_SAMPLING_PARAMETERS = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
}
# vLLM returns token ids for `return_token_ids`, and llama.cpp for `logprobs`.
TOKEN_ID_PARAMETERS = {"return_token_ids": True, "logprobs": 1}


class ServerBackend:
    def __init__(
        self, settings: ServerSettings, name: str, tokenizer: Tokenizer, adapter: Path | None
    ) -> None:
        self.settings = settings
        self.tokenizer = tokenizer
        self.token_count = 0
        self._base_model_name = self._model_name = name
        asyncio.run(self._connect(adapter))

    async def _connect(self, adapter: Path | None) -> None:
        """Check the URL, API key and model name before the first episode, and load `adapter`."""
        name = self._base_model_name
        async with CompletionsClient(self.settings) as client:
            try:
                if name not in (model_names := await client.call_with_retries(client.list_models)):
                    suggestion = format_suggestion(name, model_names)
                    raise InputError(f"server.name: {self.settings.url} has no model '{name}': {suggestion}")
                probe = Request(self.tokenizer.encode("Page:"), 1)
                await client.call_with_retries(partial(self._fetch_completion, client, probe))
            except GenerationError as error:
                raise InputError(f"server.url: {error}") from None
            if adapter:
                self._model_name = await serve_adapter(client, name, self.tokenizer, adapter)

    @contextmanager
    def disable_adapter(self) -> Iterator[None]:
        previous_name, self._model_name = self._model_name, self._base_model_name
        try:
            yield
        finally:
            self._model_name = previous_name

    def reset_prefix_cache(self) -> None:
        """Do nothing: the server manages its caches."""

    def run[Result](
        self,
        jobs: Iterable[GenerationCoroutine[Result]],
        on_done: Callable[[int, Result], object] | None = None,
    ) -> list[Result]:
        with open_worker_pool():
            return asyncio.run(self._run_jobs(jobs, on_done))

    async def _run_jobs[Result](
        self, jobs: Iterable[GenerationCoroutine[Result]], on_done: Callable[[int, Result], object] | None
    ) -> list[Result]:
        queued_jobs = enumerate(jobs)
        results: dict[int, Result] = {}

        async def run_queued_jobs(client: CompletionsClient) -> None:
            for index, job in queued_jobs:
                with closing(job):
                    results[index] = await self._run_job(client, job)
                if on_done:
                    on_done(index, results[index])

        try:
            async with CompletionsClient(self.settings) as client, asyncio.TaskGroup() as tasks:
                for _ in range(self.settings.concurrency):
                    tasks.create_task(run_queued_jobs(client))
        except ExceptionGroup as errors:
            first_error = errors.exceptions[0]
            raise first_error from first_error.__cause__
        return [results[index] for index in sorted(results)]

    async def _run_job[Result](self, client: CompletionsClient, job: GenerationCoroutine[Result]) -> Result:
        output: Any = None
        while True:
            try:
                request = job.send(output)
            except StopIteration as stop:
                return stop.value
            if not isinstance(request, Request):
                output = None
                with suppress(Exception):  # the job reads the Future's result or exception itself
                    await asyncio.wrap_future(request)
            elif request.constraint:
                raise InputError(
                    "restricted=true needs constrained decoding, which a server does not support; "
                    "remove `server` from this model"
                )
            else:
                output = await client.call_with_retries(partial(self._fetch_completion, client, request))
                self.token_count += len(request.prompt_token_ids) + len(output.token_ids)

    async def _fetch_completion(self, client: CompletionsClient, request: Request) -> CompletionOutput:
        # position_offset is not sent: shifting all rotary positions by a constant changes only rounding.
        body = {
            "model": self._model_name,
            "prompt": request.prompt_token_ids,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "seed": request.seed % 2**31,
        }
        sequence = Sequence(request, self.tokenizer)
        async with aclosing(
            client.stream_choices(body | NEUTRAL_SAMPLING_PARAMETERS | TOKEN_ID_PARAMETERS)
        ) as choices:
            async for choice in choices:
                for token, logprob in self._extract_tokens(choice):
                    sequence.accept(token, logprob)
                    if sequence.reply:
                        return sequence.reply
                if choice.finish_reason in ("stop", "length"):
                    return sequence.finish("stop" if choice.finish_reason == "stop" else "length")
        raise AttemptError("the response ended without finish_reason 'stop' or 'length'")

    def _extract_tokens(self, choice: Choice) -> list[tuple[int, float | None]]:
        """Return (token id, log-probability) pairs. The latter is None where the server gives none."""
        logprobs = choice.logprobs or LogProbs()
        if (token_ids := choice.token_ids) is None:
            reported_ids = [token.id for token in logprobs.content]
            # llama.cpp reports only the last token of a character that spans several. Others report no ids.
            if reported_ids and "\N{REPLACEMENT CHARACTER}" not in self.tokenizer.decode(reported_ids):
                return [(token.id, token.logprob) for token in logprobs.content]
            token_ids = self.tokenizer.encode(choice.text)
        elif len(logprobs.token_logprobs) == len(token_ids):
            return list(zip(token_ids, logprobs.token_logprobs, strict=True))
        return [(token_id, None) for token_id in token_ids]
