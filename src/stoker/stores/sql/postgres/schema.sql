-- Statuses: 0 waiting, 1 delayed, 2 blocked, 3 active, 4 completed, 5 failed, 6 cancelled.
-- Times are microseconds since 1970, and 0 means "not set".

CREATE SEQUENCE {places};

-- Every job leaves dead rows here, and claims wade through them. So vacuum starts after a fixed
-- number, runs at full speed, and never takes the exclusive lock that truncating needs. Equal index
-- entries die too soon to be worth merging.
CREATE TABLE {jobs} (
    id text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    payload bytea NOT NULL,
    priority integer NOT NULL,
    options bytea NOT NULL,
    run_at bigint NOT NULL,
    status smallint NOT NULL,
    lane text COLLATE "C" NOT NULL,
    token bigint NOT NULL DEFAULT 0,
    attempt integer NOT NULL DEFAULT 0,
    progress smallint NOT NULL DEFAULT 0,
    started_at bigint NOT NULL DEFAULT 0,
    finished_at bigint NOT NULL DEFAULT 0,
    worker text COLLATE "C" NOT NULL DEFAULT '',
    parked_on text COLLATE "C" NOT NULL,
    result bytea NOT NULL DEFAULT '',
    notes bytea NOT NULL,
    seq bigint NOT NULL,
    CONSTRAINT {jobs_by_id} PRIMARY KEY (id) WITH (deduplicate_items = off)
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

CREATE TABLE {history} (
    LIKE {jobs},
    CONSTRAINT {history_by_id} PRIMARY KEY (id)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_scale_factor = 0.05);
CREATE INDEX {history_by_queue} ON {history} (status, queue, finished_at, id, lane);
CREATE INDEX {history_by_time} ON {history} (finished_at);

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
) WITH (fillfactor = 10);

$functions
CREATE TABLE {format} (stoker_format integer NOT NULL);
INSERT INTO {format} VALUES (1);
