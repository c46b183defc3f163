"""Calls to the service. They use the client library's channel and messages, but not its threads and batching.

Ours come in batches already, and a worker pulls only what it has room for.
"""

import os
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple
from urllib.parse import quote

import grpc  # type: ignore[import-untyped]
from google.auth.exceptions import GoogleAuthError
from google.pubsub_v1 import types
from google.pubsub_v1.services.subscriber.transports.grpc import SubscriberGrpcTransport

from stoker.errors import ConfigError, StokerError, StoreUnavailable
from stoker.stores.contract import Settings

Code = grpc.StatusCode

# Each method's service, its request, its reply if we read that, and the field that Google routes it by.
_METHODS: dict[str, tuple[str, Any, Any, str]] = {
    "CreateTopic": ("Publisher", types.Topic, types.Topic, "name"),
    "Publish": ("Publisher", types.PublishRequest, None, "topic"),
    "CreateSubscription": ("Subscriber", types.Subscription, types.Subscription, "name"),
    "GetSubscription": ("Subscriber", types.GetSubscriptionRequest, types.Subscription, "subscription"),
    "Pull": ("Subscriber", types.PullRequest, types.PullResponse, "subscription"),
    "Acknowledge": ("Subscriber", types.AcknowledgeRequest, None, "subscription"),
    "ModifyAckDeadline": ("Subscriber", types.ModifyAckDeadlineRequest, None, "subscription"),
}
_PASSING = (
    Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.ABORTED, Code.CANCELLED, Code.INTERNAL, Code.UNKNOWN,
    Code.RESOURCE_EXHAUSTED,
)  # fmt: skip
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_metadata_size", 4 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),  # or a forked process could be given its parent's connection
]


class Missing(ConfigError):
    """The topic or the subscription does not exist."""


class Call(NamedTuple):
    """A request that is under way. `Link.finish` gives its reply."""

    method: str
    request: Any
    future: Any


def request_for(method: str, **fields: Any) -> Any:
    # The plain protobuf class: its wrapper costs more than all the rest of a job.
    return _METHODS[method][1].pb()(**fields)


class Link:
    def __init__(self, settings: Settings) -> None:
        self.emulator = os.environ.get("PUBSUB_EMULATOR_HOST", "")
        self.timeout = settings.timeout
        self._label = f"{settings.url} (the emulator at {self.emulator})" if self.emulator else settings.url
        self._options = settings.driver_options
        self._lock = threading.Lock()
        self._by_process: dict[int, dict[str, Any]] = {}  # a child must not use or close its parent's channel

    def _stub(self, method: str) -> Any:
        if (stubs := self._by_process.get(os.getpid())) is None:
            with self._lock:
                stubs = self._by_process[os.getpid()] = self._by_process.get(os.getpid()) or self._connect()
        return stubs[method]

    def _connect(self) -> dict[str, Any]:
        if self.emulator:
            channel = grpc.insecure_channel(self.emulator, [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0)])
        else:
            try:
                channel = SubscriberGrpcTransport.create_channel(
                    self._options.get("api_endpoint", SubscriberGrpcTransport.DEFAULT_HOST),
                    self._options.get("credentials"),
                    options=[*_CHANNEL_OPTIONS, ("grpc.keepalive_time_ms", 30_000)],
                )
            except GoogleAuthError as error:
                raise ConfigError(f"{self._label} needs Google credentials: {error}") from error
        return {
            method: channel.unary_unary(
                f"/google.pubsub.v1.{service}/{method}",
                request.pb().SerializeToString,
                reply.pb().FromString if reply else None,
            )
            for method, (service, request, reply, _) in _METHODS.items()
        }

    def close(self) -> None:
        """The channel closes once the calls that still use it have ended."""
        self._by_process.pop(os.getpid(), None)

    def call(self, method: str, request: Any, timeout: float = 0, excused: Collection[Any] = ()) -> Any:
        """Try until the time is up. The reply is None if the service answers with one of the `excused` codes."""
        timeout = timeout or self.timeout
        deadline, pause = time.monotonic() + timeout, 0.02
        while True:
            try:
                return self._stub(method)(request, deadline - time.monotonic(), _routing(method, request))
            except grpc.RpcError as error:
                if error.code() in excused:
                    return None
                if error.code() not in _PASSING or time.monotonic() + 2 * pause >= deadline:
                    raise self.translated(error, method, request, timeout) from error
            time.sleep(pause)
            pause = min(pause * 2, 0.25)

    def start(self, method: str, request: Any, timeout: float = 0, on_done: Callable[[], object] | None = None) -> Call:
        future = self._stub(method).future(request, timeout or self.timeout, _routing(method, request))
        if on_done is not None:
            future.add_done_callback(lambda _: on_done())
        return Call(method, request, future)

    def finish(self, call: Call, deadline: float) -> Any:
        """Wait for the reply. A failed call is tried again until the deadline."""
        try:
            return call.future.result()
        except grpc.RpcError as error:
            if error.code() not in _PASSING or (left := deadline - time.monotonic()) < 0.05:
                raise self.translated(error, call.method, call.request, self.timeout) from error
        return self.call(call.method, call.request, left)

    def translated(self, error: Any, method: str, request: Any, timeout: float) -> StokerError:
        code, resource = error.code(), getattr(request, _METHODS[method][3])
        if code in _PASSING:
            doubt = " The job may or may not have been stored." * (method == "Publish")
            return StoreUnavailable(f"No answer from {self._label} within {timeout:.2g} s ({error.details()}).{doubt}")
        if code == Code.NOT_FOUND:
            return Missing(f"{self._label} cannot find {resource}, or what it refers to: {error.details()}")
        advice = ""
        if code == Code.PERMISSION_DENIED and method.startswith(("Create", "Get")):
            advice = " Grant the role roles/pubsub.editor, or name existing topics and subscriptions in driver_options."
        return ConfigError(f"{self._label} refused {method} on {resource} ({code.name}: {error.details()}).{advice}")


def _routing(method: str, request: Any) -> tuple[tuple[str, str], ...]:
    field = _METHODS[method][3]
    return (("x-goog-request-params", f"{field}={quote(getattr(request, field))}"),)
