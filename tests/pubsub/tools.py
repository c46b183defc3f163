"""What the tests share: Google's own client, to see and to publish as others would, and real workers."""

import subprocess
import sys
import warnings

from tests.support.places import wait_for
from tests.support.reaper import Reaper
lazy from tests.worker.harness import ROOT, Worker

PROJECT = "stoker-tests"
PROJECT_URL = f"pubsub://{PROJECT}"


def topic(name):
    return f"projects/{PROJECT}/topics/{name}"


def subscription(name):
    return f"projects/{PROJECT}/subscriptions/{name}"


class Google:
    def __init__(self):
        from google.cloud import pubsub_v1

        self.publisher, self.subscriber = pubsub_v1.PublisherClient(), pubsub_v1.SubscriberClient()

    def create(self, topic_name, *subscriptions):
        self.publisher.create_topic(name=topic(topic_name))
        for name in subscriptions:
            self.subscriber.create_subscription(name=subscription(name), topic=topic(topic_name))

    def publish(self, topic_name, data, **attributes):
        self.publisher.publish(topic(topic_name), data, **attributes).result(20)

    def pull(self, name):
        """All that can be delivered now."""
        request = {"subscription": subscription(name), "max_messages": 1000, "return_immediately": True}
        messages = []
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            while deliveries := self.subscriber.pull(request).received_messages:
                messages += [delivery.message for delivery in deliveries]
        return messages

    def close(self):
        self.publisher.stop()
        self.subscriber.close()


class PubSubWorker(Worker):
    def __init__(self, log, **options):
        command = [sys.executable, "-m", "stoker", "worker", "tests.pubsub.tasks:app"]
        for name, value in options.items():
            command += [f"--{name}"] if value is True else [f"--{name}", str(value)]
        self._log, self._reaper, self._is_closed = log, Reaper(), False
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        self.pid = self._process.pid
        self._reaper.guard(self.pid)


def failed(app, count):
    """The dead letters, oldest first, once there are so many."""

    def enough():
        jobs = app.jobs.query(status="failed", sort="created_at", limit=1000)
        return jobs if len(jobs) >= count else None

    return wait_for(enough, 40, f"{count} failed jobs")
