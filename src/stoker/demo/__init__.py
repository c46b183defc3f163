"""`stoker demo`: `shop` is the example app, `show` runs it under a worker, and `screen` draws what happens.

`trading` keeps it open behind the dashboard.
"""
