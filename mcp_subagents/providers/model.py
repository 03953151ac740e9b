"""One model at one endpoint: sends a request until it gets a whole turn or trying again cannot help."""

import json
import logging
import random
from dataclasses import dataclass, replace

import orjson

from mcp_subagents.errors import ContextOverflow, ProviderError
from mcp_subagents.messages import AssistantMessage, Json
from mcp_subagents.providers.base import Request
from mcp_subagents.providers.chatgpt.session import USAGE_PAGE
from mcp_subagents.providers.endpoint import Endpoint
from mcp_subagents.providers.faults import Fault, Unreachable, explain
from mcp_subagents.providers.formats import FORMATS
from mcp_subagents.providers.http.throttle import Link
from mcp_subagents.providers.local.abilities import LOCAL_WINDOW, Abilities, recognise_server
from mcp_subagents.providers.metering import MeteredReader
from mcp_subagents.providers.plans import plan_limit
from mcp_subagents.providers.presets import PRESETS
from mcp_subagents.providers.prices import Listing
from mcp_subagents.providers.quirks import Quirks, Rejection, known_quirks, learn
from mcp_subagents.providers.request_builder import build_body
from mcp_subagents.tokens import message_tokens

DEFAULT_WINDOW = 128_000
MAX_WAIT_SECONDS = 120

_RETRIES_IF_NEVER_REACHED = 2
_MAX_CHANGES = 20
_SMALLEST_USEFUL_OUTPUT = 1024

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _OutputLimit:
    """Stands in for the model's output limit during one request. With `tokens` of None, no limit is sent."""

    tokens: int | None


class Model:
    """Implements `Provider` over HTTP. All tasks that use the model share it, and so share what it learns."""

    def __init__(self, endpoint: Endpoint, link: Link, name: str, listing: Listing, abilities: Abilities) -> None:
        self.endpoint = endpoint
        self.name = name
        self.model = f"{endpoint.name}/{name}"
        self.pricing = listing.pricing
        self.unavailable = False
        self.abilities = abilities
        self._link = link
        self._listing = listing
        stated = [window for window in (endpoint.config.context_window, abilities.window) if window]
        default = LOCAL_WINDOW if endpoint.preset.local else DEFAULT_WINDOW
        window = min(stated, default=listing.window or default)
        self._quirks = known_quirks(endpoint, name, window=window, takes_images=abilities.images)
        self._recognised = endpoint.api == "ollama" or abilities.window is not None

    @property
    def context_window(self) -> int:
        return self._quirks.window

    async def complete(self, request: Request) -> AssistantMessage:
        failures = 0
        changes = 0
        override: _OutputLimit | None = None
        while True:
            try:
                async with self._link.slot():
                    quirks = self._quirks_with(override)
                    body = build_body(self.endpoint, self.name, quirks, request)
                    return await self._attempt(request, quirks, body)
            except Fault as fault:
                if fault.policy_block:
                    return self._refusal(fault)
                if changes < _MAX_CHANGES:
                    changes += 1
                    if self._adapt(Rejection(fault, self.endpoint, request, body), quirks, override):
                        continue
                    if limit := _output_limit_that_fits(fault, quirks):
                        override = limit
                        continue
                failures += 1
                await self._wait_or_give_up(fault, failures)

    def _quirks_with(self, override: _OutputLimit | None) -> Quirks:
        return replace(self._quirks, max_output=override.tokens) if override else self._quirks

    async def _attempt(self, request: Request, quirks: Quirks, body: Json) -> AssistantMessage:
        self._check(request)
        endpoint = self.endpoint
        wire_format = FORMATS[quirks.api]
        url = wire_format.url(endpoint) + (f"?{endpoint.query}" if endpoint.query else "")
        with MeteredReader(wire_format.reader(), request, self._listing.cost) as metered:
            try:
                software = await self._link.exchange(endpoint, url, wire_format.headers, _encode(body), metered.feed)
                turn = metered.reader.finish()
            except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
                raise Fault(f"the answer is not in the {quirks.api} format ({error!r})") from None
        if not self._recognised:
            await self._recognise(software, metered.reader.fingerprint)
            self._check(request)
        self.unavailable = False
        return self._account(replace(turn, model=self.model, api=quirks.api), request, body)

    def _check(self, request: Request) -> None:
        """Refuses what the server would spoil without saying so."""
        if request.tools and self.abilities.no_tools:
            raise ProviderError(f"{self.model} cannot call tools. {self.abilities.no_tools}")
        if self.abilities.truncates and request.estimated_tokens > self.context_window:
            raise ContextOverflow(
                f"The conversation does not fit the {self.context_window} tokens that Ollama gave {self.name}. "
                f"Set `model` to ollama/{self.name}, which uses Ollama's own API and asks for a larger window.",
                self.context_window,
            )

    async def _recognise(self, software: str, fingerprint: str) -> None:
        self.abilities = await recognise_server(self._link, self.endpoint, self.name, software, fingerprint)
        if window := self.abilities.window:
            self._quirks = replace(self._quirks, window=min(window, self.endpoint.config.context_window or window))
        self._recognised = True

    def _account(self, turn: AssistantMessage, request: Request, body: Json) -> AssistantMessage:
        """Fills in the usage, the cost and the true reason for stopping, where the server left them out."""
        usage = replace(
            turn.usage,
            input_tokens=turn.usage.input_tokens or request.estimated_tokens,
            output_tokens=turn.usage.output_tokens or message_tokens(turn),
        )
        stop = turn.stop
        # llama.cpp's Responses calls an answer complete even when the limit ended it.
        if stop == "end" and 0 < body.get("max_output_tokens", 0) <= turn.usage.output_tokens:
            stop = "length"
        if stop == "length" and usage.input_tokens + usage.output_tokens >= self.context_window:
            stop = "overflow"
        # Only OpenRouter's figure is known to be in dollars. It beats a list, since its price depends on the route.
        cost = turn.cost_usd if self.endpoint.preset is PRESETS["openrouter"] else None
        if self._listing.cost and (cost is None or self._listing.overridden):
            cost = self._listing.cost(usage)
        return replace(turn, stop=stop, usage=usage, cost_usd=cost)

    def _refusal(self, fault: Fault) -> AssistantMessage:
        """A blocked request is never sent again, since a retry could get past a safety stop."""
        cost = 0.0 if self._listing.cost else None
        return AssistantMessage(fault.message, stop="refusal", model=self.model, cost_usd=cost)

    def _adapt(self, rejection: Rejection, used: Quirks, override: _OutputLimit | None) -> bool:
        """Whether the next attempt will differ from this one in a way that may get it accepted."""
        current = self._quirks_with(override)
        if current != used and build_body(self.endpoint, self.name, current, rejection.request) != rejection.body:
            return True  # Another task met the same rejection first.
        learnt = learn(self._quirks, rejection)
        if learnt == self._quirks:
            return False
        self._quirks = learnt
        _log.info("Asking %s again without what it rejected: %s", self.model, rejection.fault)
        return True

    async def _wait_or_give_up(self, fault: Fault, failures: int) -> None:
        if fault.says(r"subscription_sharing_\w*usage_limit_exceeded"):
            cause = "Your ChatGPT plan, or the share of it that this program may use, has reached its limit."
            raise plan_limit(cause, fault.resets_at, f"Manage usage: {USAGE_PAGE}") from None
        if fault.overflow:
            if fault.window and fault.window < self.context_window:
                self._quirks = replace(self._quirks, window=fault.window)
            raise ContextOverflow(
                f"The conversation does not fit the window of {self.model}: {fault.message.rstrip('.')}. "
                "Give the agent less to read at once, or choose a model with a larger window.",
                fault.window,
            ) from None
        asked = fault.retry_after or 0
        if not fault.transient or asked > MAX_WAIT_SECONDS:
            self.unavailable = fault.no_model
            raise explain(fault, self.endpoint, self.name, failures) from None
        config = self.endpoint.config
        backoff = config.retry_delay_seconds * min(2 ** (failures - 1), 16) * random.uniform(0.75, 1)
        # A named wait is only the least: it says when this one request would fit, and other tasks compete for that.
        delay = max(asked, backoff)
        if fault.busy:
            self._link.pause(delay)
        retries = config.max_retries
        if isinstance(fault, Unreachable) and not self._link.connections.reached:
            retries = min(retries, _RETRIES_IF_NEVER_REACHED)  # More likely a wrong address than an outage.
        if failures > retries:
            raise explain(fault, self.endpoint, self.name, failures) from None
        _log.info("%s failed (%s); trying again in %.1f s", self.model, fault, delay)
        if not fault.busy:
            await self._link.clock.sleep(delay)


def _output_limit_that_fits(fault: Fault, used: Quirks) -> _OutputLimit | None:
    """Another limit for this one request, if the one that was sent is what the server objects to."""
    affordable = fault.number(r"can only afford (\d+)")
    if fault.status == 402 and affordable:
        # The balance goes on falling while other tasks run.
        tokens = affordable * 9 // 10
        smaller = used.max_output is None or tokens < used.max_output
        return _OutputLimit(tokens) if smaller and tokens >= _SMALLEST_USEFUL_OUTPUT else None
    # vLLM and OpenRouter want room for the prompt and the whole limit, and without a limit they take what is left.
    if fault.overflow and used.max_output and fault.says("max_tokens|completion|output"):
        return _OutputLimit(None)
    return None


def _encode(body: Json) -> bytes:
    try:
        # orjson's buffer is over twice the size of its content, and would be held for as long as the model thinks.
        return memoryview(orjson.dumps(body)).tobytes()
    except orjson.JSONEncodeError:
        # Most likely half a surrogate pair, from a file name that is not UTF-8. Servers reject it even when escaped.
        return json.dumps(body, ensure_ascii=False, default=str).encode(errors="replace")
