"""Google Cloud Pub/Sub, which carries jobs and keeps nothing that could be looked up.

store    the contract, as far as it can be met
routes   the topics and subscriptions, and setting them up
wire     a row as a message
link     calls to the service
carrier  publishing, acknowledging and deferring
inbox    the messages that one worker has pulled
dead     the dead-letter topic, where failed jobs are kept
outbox   publishing along with a change to the records, which are in the `state=` store
"""

from stoker.stores.pubsub.store import PubSubStore

__all__ = ["PubSubStore"]
