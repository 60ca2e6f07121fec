"""An HTTP client for an OpenAI-compatible server, with timeouts, retries and redaction of the API key."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import httpx
import msgspec
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from pipeline.common.errors import InputError
from pipeline.model.generation.requests import GenerationError
from pipeline.model.settings import ServerSettings

RETRY_BACKOFF = wait_random_exponential(multiplier=2, min=1, max=60)
MAX_ERROR_CHARACTERS = 300


class ModelEntry(msgspec.Struct):
    id: str


class ModelList(msgspec.Struct):
    data: list[ModelEntry]


class TokenLogProb(msgspec.Struct):
    id: int
    logprob: float | None = None


class LogProbs(msgspec.Struct):
    token_logprobs: list[float] = []  # OpenAI's and vLLM's format
    content: list[TokenLogProb] = []  # llama.cpp's format, which includes token ids


class Choice(msgspec.Struct):
    text: str
    finish_reason: str | None = None
    token_ids: list[int] | None = None  # a vLLM extension
    logprobs: LogProbs | None = None


class CompletionChunk(msgspec.Struct):
    choices: list[Choice] = []
    error: Any = None


class AttemptError(Exception):
    """One attempt at a request failed."""

    def __init__(self, cause: str, retryable: bool = True) -> None:
        super().__init__(cause)
        self.retryable = retryable


def read_api_key(settings: ServerSettings) -> str:
    if not settings.api_key_variable:
        return ""
    api_key = os.environ.get(settings.api_key_variable, "").strip()
    # The message omits the setting's value, which may be the key itself by mistake.
    if not (api_key and api_key.isascii() and api_key.isprintable()):
        raise InputError(
            "server.api_key_variable: the environment variable is unset, empty or not printable ASCII"
        )
    return api_key


class CompletionsClient(httpx.AsyncClient):
    def __init__(self, settings: ServerSettings) -> None:
        self.settings, self._api_key = settings, read_api_key(settings)
        super().__init__(
            base_url=settings.url,
            headers={"Authorization": f"Bearer {self._api_key}"} if self._api_key else {},
            timeout=None,  # httpx's timeout restarts with every byte; ours covers a whole attempt
            limits=httpx.Limits(max_connections=None),
        )

    async def call_with_retries[Result](self, function: Callable[[], Awaitable[Result]]) -> Result:
        """Await `function()` with a timeout and retries. Raise GenerationError if no attempt succeeds."""

        async def run_attempt() -> Result:
            try:
                async with asyncio.timeout(self.settings.timeout_seconds):
                    return await function()
            except TimeoutError:
                raise AttemptError(
                    f"no complete response within server.timeout_seconds={self.settings.timeout_seconds:g}"
                ) from None
            except (httpx.HTTPError, msgspec.DecodeError) as error:
                raise AttemptError(f"{type(error).__name__}: {error}") from None

        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, AttemptError) and error.retryable),
            stop=stop_after_attempt(1 + self.settings.retries),
            wait=RETRY_BACKOFF,
            reraise=True,
        )
        try:
            return await retrying(run_attempt)
        except AttemptError as error:
            # Some servers and proxies echo the request headers in their errors.
            cause = str(error).replace(self._api_key, "[key]") if self._api_key else str(error)
        raise GenerationError(f"{self.settings.url}: {' '.join(cause.split())[:MAX_ERROR_CHARACTERS]}")

    async def _stream_lines(self, path: str, body: dict[str, Any] | None) -> AsyncGenerator[bytes]:
        async with self.stream("POST" if body else "GET", path, json=body) as response:
            if (status := response.status_code) in (401, 403):
                # The body is omitted, because it often quotes part of the key.
                raise AttemptError(
                    f"HTTP {status}: access refused; check server.api_key_variable", retryable=False
                )
            if not response.is_success:
                await response.aread()
                retryable = status >= 500 or status in (408, 429)
                raise AttemptError(f"HTTP {status}: {response.text}", retryable)
            # httpx's `aiter_lines` also splits at characters such as U+2028, which JSON leaves unescaped.
            partial_line = b""
            async for chunk in response.aiter_bytes():
                *lines, partial_line = (partial_line + chunk).split(b"\n")
                for line in lines:
                    yield line
            yield partial_line

    async def _fetch_body(self, path: str, body: dict[str, Any] | None = None) -> bytes:
        return b"".join([line async for line in self._stream_lines(path, body)])

    async def list_models(self) -> list[str]:
        model_list = msgspec.json.decode(await self._fetch_body("models"), type=ModelList)
        return [entry.id for entry in model_list.data]

    async def load_adapter(self, name: str, path: str) -> None:
        # An earlier job or attempt may have loaded it, and vLLM rejects a duplicate name.
        if name not in await self.list_models():
            await self._fetch_body("load_lora_adapter", {"lora_name": name, "lora_path": path})

    async def stream_choices(self, body: dict[str, Any]) -> AsyncGenerator[Choice]:
        """Yield the chunks of a streamed completion. Closing the generator disconnects, which aborts the request."""
        async with aclosing(self._stream_lines("completions", body | {"stream": True})) as lines:
            async for line in lines:
                if line.startswith(b"data:") and (payload := line[5:].strip()) != b"[DONE]":
                    chunk = msgspec.json.decode(payload, type=CompletionChunk)
                    if chunk.error:
                        raise AttemptError(str(chunk.error))
                    for choice in chunk.choices:
                        yield choice
