"""Queues of plain JSON. A message is a job without a task, in its queue's message lane, and needs no worker.

calls        what a Queue offers
delivery     a message that a client holds
claims       handing waiting messages to clients
holds        ending or extending what clients hold, by key or all at once
leases       how long a client holds a message, and taking back what has run out
waiting      clients that wait for a message
subscribers  tasks that handle messages
pace         one message per tick
"""

from stoker.messages.delivery import Delivery

__all__ = ["Delivery"]
