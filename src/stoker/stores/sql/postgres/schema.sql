-- Statuses: 0 waiting, 1 delayed, 2 blocked, 3 active, 4 completed, 5 failed, 6 cancelled.
-- Times are microseconds since 1970, and 0 means "not set".

CREATE SEQUENCE {places};

-- Every job leaves dead rows here, and claims wade through them. So vacuum starts after a fixed
-- number, runs at full speed, and never takes the exclusive lock that truncating needs. Equal index
-- entries die too soon to be worth merging. A claim gives each id a second entry, for which its page has room.
CREATE TABLE {jobs} (
    seq bigint NOT NULL,
    token bigint NOT NULL DEFAULT 0,
    run_at bigint NOT NULL,
    started_at bigint NOT NULL DEFAULT 0,
    finished_at bigint NOT NULL DEFAULT 0,
    priority integer NOT NULL,
    attempt integer NOT NULL DEFAULT 0,
    status smallint NOT NULL,
    progress smallint NOT NULL DEFAULT 0,
    old_status smallint NOT NULL DEFAULT 0, -- with old_lane, lets an UPDATE return what it replaced, for {counts}
    id text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    lane text COLLATE "C" NOT NULL,
    old_lane text COLLATE "C" NOT NULL DEFAULT '',
    name text COLLATE "C" NOT NULL,
    worker text COLLATE "C" NOT NULL DEFAULT '',
    parked_on text COLLATE "C" NOT NULL,
    options bytea NOT NULL,
    notes bytea NOT NULL,
    result bytea NOT NULL DEFAULT '',
    payload bytea NOT NULL,
    CONSTRAINT {jobs_by_id} PRIMARY KEY (id) WITH (deduplicate_items = off, fillfactor = 45)
) WITH (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);
CREATE INDEX {jobs_by_place} ON {jobs} (status, queue, lane, priority DESC, seq) WITH (deduplicate_items = off);
CREATE INDEX {jobs_by_due_time} ON {jobs} (queue, lane, run_at) WHERE status = 1;
CREATE INDEX {jobs_by_tag} ON {jobs} (parked_on, priority DESC, seq) WHERE status = 2;

DO $$ BEGIN
    ALTER TABLE {jobs} ALTER payload SET COMPRESSION lz4, ALTER result SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL; -- a server that was built without it uses its own, slower method
END $$;

CREATE TABLE {history} (
    LIKE {jobs} INCLUDING DEFAULTS INCLUDING COMPRESSION,
    CONSTRAINT {history_by_id} PRIMARY KEY (id)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_scale_factor = 0.05);
CREATE INDEX {history_by_queue} ON {history} (status, queue, finished_at, id, lane);
CREATE INDEX {history_by_time} ON {history} (finished_at);

-- How many rows the two tables above hold. Whatever changes them adds its differences here, so no
-- writer waits for another, and a count is the sum of its entries.
CREATE TABLE {counts} (
    queue text COLLATE "C" NOT NULL,
    lane text COLLATE "C" NOT NULL,
    status smallint NOT NULL,
    jobs bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0);
-- Or a publication of all tables would forbid deleting from it.
ALTER TABLE {counts} REPLICA IDENTITY FULL;

CREATE TABLE {records} (
    key text COLLATE "C" CONSTRAINT {records_by_key} PRIMARY KEY,
    value bytea NOT NULL,
    expires_at bigint NOT NULL
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000);
CREATE INDEX {records_by_expiry} ON {records} (expires_at) WHERE expires_at > 0;

-- The last call of each sender, so that a call whose reply was lost can be repeated safely.
CREATE TABLE {receipts} (
    sender text COLLATE "C" CONSTRAINT {receipts_by_sender} PRIMARY KEY,
    number bigint NOT NULL,
    answer boolean[],
    made_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);

CREATE TABLE {format} (stoker_format integer NOT NULL);
INSERT INTO {format} VALUES (1);
