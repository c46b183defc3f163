"""Schedules make jobs. There is no leader: any worker advances one by compare-and-set, as it adds the tick's job.

cron       cron expressions in a time zone
timing     intervals, and which of the ticks that have come get a job
specs      checking what users ask for, and putting it into force
moulds     what a schedule's jobs look like
notices    how workers learn of a change
declared   schedules in code, and which of several versions is in force
firing     a worker's part
changes    creating, updating, triggering, deleting and pausing them
schedule   one schedule, as users see it
query      filtering, sorting and paging them
manager    `app.schedules`

The record itself is in `engine/ticks.py`, since the ending of a job changes it.
"""
