"""A model behind an OpenAI-compatible server. Each answer is stored as it comes, and is never asked again."""

import json
import logging
import math
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property
from typing import Any, NamedTuple

from pragdiv.errors import UserError
from pragdiv.keys import KEY_VARIABLE, redacted
from pragdiv.progress import progress, say_once
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint
from pragdiv.text import OPEN_REASONING, answer

log = logging.getLogger(__name__)

STORED = "server-answers"
DECODERS_KEYS = {"temperature": "temperature", "top_p": "p", "seed": "seed"}  # by the field that each sets
BROKEN_OFF = ("abort", "error", "insufficient_system_resource")  # as servers end a text when they fail
# Servers may do without these. One that rejects a request because of them is asked again without them.
OPTIONAL_FIELDS = ("logprobs", "seed", "generation_config")
FILTERED = re.compile("content_?filter|content_policy|content management policy", re.IGNORECASE)
CONNECT_SECONDS = 10
REMEDIES = {
    400: "Check server.model, that this model takes such input, and server.options.",
    404: "Check server.model, and server.url, which usually ends in /v1.",
    429: "Lower server.concurrency, or raise server.retries.",
}


class Request(NamedTuple):
    about: Any  # plain values that determine the message, which is made only if it has to be sent
    message: Callable[[], Any]
    fields: Mapping[str, Any]  # such as the temperature
    item: object = None  # its id, for the message if it fails


class Reply(NamedTuple):
    text: str  # empty if the server or its filter refused
    is_cut: bool = False  # it reached the limit of tokens
    log_prob: float | None = None


class Server:
    def __init__(
        self,
        cache: Cache,
        url: str,
        model: str,
        revision: str | None = None,
        key_variable: str | None = KEY_VARIABLE,
        concurrency: int = 4,
        retries: int = 5,
        timeout: float = 120,
        max_tokens: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.url, self.model, self.concurrency = url.rstrip("/"), model, concurrency
        self._cache, self._retries, self._timeout = cache, retries, timeout
        self._key_variable, self._max_tokens, self._options = key_variable, max_tokens, dict(options or {})
        if taken := [name for name in DECODERS_KEYS if self._options.get(name) is not None]:
            raise UserError(
                f"server.options sets {taken[0]}, which would make the results' labels false. "
                f"Remove it, and use {DECODERS_KEYS[taken[0]]}=."
            )
        self._rejected: set[str] = set()
        self._has_answered, self._stopped = False, threading.Event()
        self.digest = fingerprint("server", model, revision)  # one model, at whichever address
        self.settings: dict[str, Any] = {
            "server_url": self.url,
            "server_model": model,
            "server_revision": revision,
            "server_max_tokens": max_tokens,
            "server_options": json.dumps(self._options, sort_keys=True),
        }

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        """Return a reply to each request. Equal requests are sent once, and stored ones not at all."""
        keys = [fingerprint(self.settings, request.about, request.fields) for request in requests]
        with self._cache.lock(f"{STORED}-{fingerprint(keys)[:32]}"):  # parallel cells may share their texts
            stored = {key: self._cache.read(STORED, key) for key in keys}
            replies = {key: Reply(*reply) for key, reply in stored.items() if reply}
            if unasked := {key: each for key, each in zip(keys, requests, strict=True) if key not in replies}:
                known = f" The answers to {len(replies):,} more are in the cache." if replies else ""
                say_once(log, f"Sending {len(unasked):,} requests to {self.url}.{known}")
                replies |= self._send_all(unasked)
        return [replies[key] for key in keys]

    def _send_all(self, requests: dict[str, Request]) -> dict[str, Reply]:
        replies, failures, waiting = dict[str, Reply](), list[Exception](), list(requests)

        def send(key: str) -> None:
            try:
                if not self._stopped.is_set():
                    replies[key] = self._send(client, requests[key])
                    self._cache.write(STORED, key, replies[key])
            except Exception as error:
                failures.append(error)
                self._stopped.set()

        client = self._client
        self._stopped.clear()
        with progress(f"Asking {self.model}", len(waiting), leave=False) as bar:
            if not self._has_answered:  # a wrong address or key then costs one request
                send(waiting.pop(0))
                bar.update()
            pool = ThreadPoolExecutor(self.concurrency)
            try:
                for _ in as_completed([pool.submit(send, key) for key in waiting]):
                    bar.update()
            finally:  # answers that are on their way are awaited and stored, also after Ctrl-C
                self._stopped.set()
                pool.shutdown(cancel_futures=True)
        if failures:
            raise failures[0]
        return replies

    def _send(self, client: Any, request: Request) -> Reply:
        import openai

        messages, malformed = [{"role": "user", "content": request.message()}], 0
        while True:
            fields = self._fields(request)
            try:
                body = client.chat.completions.with_raw_response.create(
                    model=self.model, messages=messages, extra_body=fields
                ).text
            except openai.APIStatusError as error:
                status, body = error.status_code, error.response.text
            except openai.APIConnectionError as error:
                problem = self._unreachable(isinstance(error, openai.APITimeoutError), error.__cause__)
                break
            else:
                if reply := self._reply(body):
                    self._has_answered = True
                    return reply
                if (malformed := malformed + 1) <= self._retries:
                    continue
                problem = f"gave no chat completion, but: {self._quoted(body)} Check server.url, or its log."
                break
            if status in (400, 403) and FILTERED.search(body):
                return Reply("")
            if status not in (400, 422) or not self._learns_to_omit(fields, body):
                problem = self._failed(status, body)
                break
        self._rejected.clear()  # since it failed without them too
        item = "" if request.item is None else f", asked about item {request.item},"
        # Raised here, it carries none of the library's errors, which hold the key in their headers.
        raise UserError(
            f"The server at {self.url}{item} {problem} Its answers so far are kept for the next run."
        )

    def _fields(self, request: Request) -> dict[str, Any]:
        fields = {name: value for name, value in request.fields.items() if name not in self._rejected}
        limit = "max_completion_tokens" if "max_tokens" in self._rejected else "max_tokens"
        fields[limit] = self._max_tokens or request.fields["max_tokens"]
        return {name: value for name, value in (fields | self._options).items() if value is not None}

    def _learns_to_omit(self, fields: Mapping[str, Any], complaint: str) -> bool:
        """Note the fields that a rejection may be about, and return whether there are any."""
        optional = [name for name in OPTIONAL_FIELDS if name in fields and name not in self._options]
        named = [name for name in optional if name in complaint]
        if "max_completion_tokens" in complaint and "max_tokens" in fields.keys() - self._options.keys():
            named.append("max_tokens")
        suspects = named or ([] if self._has_answered else optional)
        self._rejected.update(suspects)
        return bool(suspects)

    def _reply(self, body: str) -> Reply | None:
        """Return what a response's body says, or None if it is no finished chat completion."""
        try:
            choice = (json.loads(body)["choices"] or [{"message": {}}])[0]
            message, ending = choice["message"], choice.get("finish_reason")
            text = message.get("content") or ""
            if isinstance(text, list):
                text = "".join(part["text"] for part in text if part["type"] == "text")
            text = redacted(text.encode(errors="replace").decode(), self._key)
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
        if ending in BROKEN_OFF:
            return None
        if message.get("refusal") or ending == "content_filter":
            return Reply("")
        has_reasoned = (
            OPEN_REASONING.search(text) or message.get("reasoning_content") or message.get("reasoning")
        )
        has_reasoned = has_reasoned or re.search(r'"reasoning_tokens":\s*[1-9]', body)
        if ending == "length" and has_reasoned and not answer(text) and not self._max_tokens:
            raise UserError(
                f"{self.model} spent all its tokens on reasoning, and gave no answer. "
                "Allow it more, as with server.max_tokens=4000, or turn its reasoning off."
            )
        return Reply(text, ending == "length", _log_prob(choice))

    def _unreachable(self, timed_out: bool, cause: object) -> str:
        if timed_out:
            waited = f"did not answer within {self._timeout:g} s, with {self._retries} retries."
            return f"{waited} Raise server.timeout, or lower server.concurrency."
        return f"cannot be reached: {self._quoted(str(cause))} Start it, or check server.url."

    def _failed(self, status: int, body: str) -> str:
        if status in (401, 403):  # its words may show a part of the key
            if self._key_variable is None:
                return f"denied access ({status}). Name its key's variable in listener.server.key_variable."
            state = "Check the key in" if self._key else "Put its key into"
            return f"denied access ({status}). {state} the environment variable {self._key_variable}."
        if status < 400:
            return f"redirects elsewhere ({status}), which is not followed. Give its final address."
        remedy = REMEDIES.get(
            status, REMEDIES[400] if status < 500 else "See its log, or raise server.retries."
        )
        return f"answered with status {status}: {self._quoted(body)} {remedy}"

    def _quoted(self, text: str) -> str:
        """Return the start of what a server said, without the key or control characters."""
        return f"{' '.join(redacted(text, self._key, shortest=1).split())[:300]!r}."

    @cached_property
    def _key(self) -> str:
        key = os.environ.get(self._key_variable, "").strip() if self._key_variable else ""
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"{self._key_variable} holds characters that no key has. Set it again.")
        return key

    @cached_property
    def _client(self) -> Any:
        try:
            import openai
        except ImportError as error:
            raise UserError(
                "A server needs the openai library. Run `pip install 'pragdiv[server]'`."
            ) from error

        def end_retries(request: object) -> None:
            if self._stopped.is_set():
                raise KeyboardInterrupt  # the library would try again after any ordinary error

        # A redirect or a proxy from the environment would send the pictures and the key to another address.
        connection = openai.DefaultHttpxClient(
            follow_redirects=False, trust_env=False, event_hooks={"request": [end_retries]}
        )
        return openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",
            timeout=openai.Timeout(self._timeout, connect=min(self._timeout, CONNECT_SECONDS)),
            max_retries=self._retries,
            http_client=connection,
        )


def _log_prob(choice: Mapping[str, Any]) -> float | None:
    try:
        tokens = choice["logprobs"]["content"]
        total = math.fsum(token["logprob"] for token in tokens)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return total if tokens and math.isfinite(total) else None
