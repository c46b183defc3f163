"""The topics and subscriptions. Each of ours is a pair with one name:

    stoker.NAMESPACE.QUEUE    a queue's jobs and messages, those that are delayed included
    stoker-dead.NAMESPACE     the failed jobs of every queue

A dot in the namespace becomes "~". A queue's name that Pub/Sub cannot take ends in "~" and a hash.
"""

import hashlib
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from stoker.errors import ConfigError
from stoker.stores.contract import Settings
from stoker.stores.pubsub.link import Code, Link, request_for

FIRST_LEASE = 10  # seconds: the least that a subscription can give
_MOST_DELIVERIES = 100  # the most that it can allow; a worker gives up on a job far sooner
_DAY = 86_400
_OPTIONS = ("queues", "dead_topic", "dead_subscription", "credentials", "api_endpoint")
_OF_A_QUEUE = ("topic", "subscription", "retry_topic", "retry_subscription")
_PLAIN = re.compile(r"[A-Za-z0-9_.-]+")
_RESOURCE = re.compile(r"(?:projects/[^/\s]+/(topics|subscriptions)/)?(?!goog)[A-Za-z][A-Za-z0-9_.~+%-]{2,254}")


class Pair(NamedTuple):
    topic: str  # "" for a subscription that we only read
    subscription: str
    is_ours: bool  # we create it


class Route(NamedTuple):
    """A retry is published apart from new jobs if their topic is the user's, which others may subscribe to."""

    new: Pair
    again: Pair
    sources: tuple[Pair, ...]


class Routes:
    def __init__(self, settings: Settings, link: Link) -> None:
        self._project, self._link = settings.url.removeprefix("pubsub://"), link
        self._may_create, self._namespace = settings.create, settings.namespace.replace(".", "~")
        self._ready: set[Pair] = set()
        options = _checked("driver_options", settings.driver_options, _OPTIONS)
        self.dead = self._given("driver_options", options, "dead_") or self._ours(f"stoker-dead.{self._namespace}")
        queues = _checked("driver_options['queues']", options.get("queues", {}))
        self._routes = {queue: self._mapped(queue, given) for queue, given in queues.items()}
        read = [pair.subscription for route in self._routes.values() for pair in route.sources]
        if shared := [name for name in read if read.count(name) > 1 or name == self.dead.subscription]:
            raise ConfigError(f"driver_options names {shared[0]} twice. Each queue needs a subscription of its own.")

    def of(self, queue: str) -> Route:
        if (route := self._routes.get(queue)) is None:
            pair = self._ours_for(queue)
            route = self._routes[queue] = Route(pair, pair, (pair,))
        return route

    def queue_of(self, subscription: str) -> str:
        """For a message that Pub/Sub itself has dead-lettered. It gives the subscription's short name."""
        known = (
            queue
            for queue, route in list(self._routes.items())
            if any(pair.subscription.endswith(f"/{subscription}") for pair in route.sources)
        )
        return next(known, subscription.removeprefix(f"stoker.{self._namespace}."))

    # Naming.

    def _ours(self, name: str) -> Pair:
        return Pair(f"projects/{self._project}/topics/{name}", f"projects/{self._project}/subscriptions/{name}", True)

    def _ours_for(self, queue: str) -> Pair:
        if not _PLAIN.fullmatch(queue):
            digest = hashlib.blake2b(queue.encode(), digest_size=16).hexdigest()
            queue = f"{'-'.join(_PLAIN.findall(queue))[:100]}~{digest}"
        return self._ours(f"stoker.{self._namespace}.{queue}")

    def _mapped(self, queue: str, given: object) -> Route:
        what = f"driver_options['queues'][{queue!r}]"
        names = _checked(what, given, _OF_A_QUEUE)
        again = self._given(what, names, "retry_") or self._ours_for(queue)
        if "topic" in names or "subscription" not in names:
            first = self._given(what, names, "") or again
        else:
            first = Pair("", self._path(what, names, "subscription"), False)
        sources = (again,) if first.subscription == again.subscription else (again, first)
        return Route(first if first.topic else again, again, sources)

    def _given(self, what: str, names: Mapping[str, Any], prefix: str) -> Pair | None:
        topic, subscription = f"{prefix}topic", f"{prefix}subscription"
        if (topic in names) != (subscription in names):
            raise ConfigError(f"{what} should name both {topic} and {subscription}, since a topic alone keeps nothing.")
        if topic not in names:
            return None
        return Pair(self._path(what, names, topic), self._path(what, names, subscription), False)

    def _path(self, what: str, names: Mapping[str, Any], option: str) -> str:
        name, kind = names[option], option.rpartition("_")[2] + "s"
        if not isinstance(name, str) or not (found := _RESOURCE.fullmatch(name)) or found[1] not in (None, kind):
            raise ConfigError(
                f"{what}: {option} should be a name or projects/PROJECT/{kind}/NAME, got {name!r:.300}. A name has 3 "
                "to 255 letters, digits and _.~+%-, starts with a letter, and does not start with 'goog'."
            )
        return name if found[1] else f"projects/{self._project}/{kind}/{name}"

    # Setting up.

    def ready(self, pair: Pair) -> Pair:
        """Call it before a pair is used: a message that is published before its subscription exists is lost."""
        if pair not in self._ready:
            found = self.describe(pair)
            if found is None and pair.is_ours:
                self._create(pair)
            elif found is not None and pair.topic not in ("", found.topic):
                remedy = "Delete it, and Stoker creates it again." if pair.is_ours else "Check driver_options."
                raise ConfigError(f"{pair.subscription} reads from {found.topic}, not from {pair.topic}. {remedy}")
            self._ready.add(pair)
        return pair

    def describe(self, pair: Pair) -> Any:
        """The subscription. None if it is ours and missing, or the user's and our role may use it but not see it."""
        request = request_for("GetSubscription", subscription=pair.subscription)
        return self._link.call(
            "GetSubscription", request, excused=[Code.NOT_FOUND if pair.is_ours else Code.PERMISSION_DENIED]
        )

    def forget(self) -> None:
        """Something has been deleted, so each pair is looked at again."""
        self._ready.clear()

    def _create(self, pair: Pair) -> None:
        if not self._may_create:
            raise ConfigError(f"There is no subscription {pair.subscription}. Check the URL and the namespace.")
        subscription = request_for(
            "CreateSubscription", name=pair.subscription, topic=pair.topic, ack_deadline_seconds=FIRST_LEASE
        )
        subscription.message_retention_duration.seconds = (7 if self._link.emulator else 31) * _DAY  # the most
        subscription.expiration_policy.SetInParent()  # with no time in it: never
        if pair != self.dead:  # without this, Pub/Sub does not count deliveries
            subscription.dead_letter_policy.dead_letter_topic = self.ready(self.dead).topic
            subscription.dead_letter_policy.max_delivery_attempts = _MOST_DELIVERIES
        self._link.call("CreateTopic", request_for("CreateTopic", name=pair.topic), excused=[Code.ALREADY_EXISTS])
        self._link.call("CreateSubscription", subscription, excused=[Code.ALREADY_EXISTS])

    def warnings(self) -> list[str]:
        """About the subscriptions that the user has named."""
        theirs = [pair for route in list(self._routes.values()) for pair in route.sources if not pair.is_ours]
        return [
            f"{pair.subscription} has no dead-letter policy, so Pub/Sub does not count its deliveries, and a job "
            "that takes its whole worker down is tried without end."
            for pair in theirs
            if (found := self.describe(pair)) is not None and not found.HasField("dead_letter_policy")
        ]


def _checked(what: str, given: object, known: Collection[str] | None = None) -> Mapping[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise ConfigError(f"{what} should be a dict by name, got {given!r:.100}.")
    if known is not None and (unknown := [key for key in given if key not in known]):
        raise ConfigError(f"{what}: {unknown[0]!r} means nothing on Pub/Sub. Choose from: {', '.join(known)}.")
    return given
