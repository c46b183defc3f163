-- Statuses: 0 waiting, 1 delayed, 2 blocked, 3 active, 4 completed, 5 failed, 6 cancelled.
-- Times are microseconds since 1970, and 0 means "not set".
-- Text is UTF-8 in binary columns, where case, accents and trailing spaces all count.
-- Each statement commits by itself, so each can be repeated, and the format is written last.

-- There are no partial indexes, and older MariaDB has no descending ones. So `turn` lets one
-- index give both the next row to claim and the next to come due.
CREATE TABLE IF NOT EXISTS {jobs} (
$row_columns,
    -- The worker, padded with NULs. A claim then changes the row in place, where a row that grew would split its page.
    holder VARBINARY(1000) NOT NULL DEFAULT $no_holder,
    worker VARBINARY(1000) AS (TRIM(TRAILING x'00' FROM holder)) VIRTUAL,
    turn BIGINT AS (IF(status = 1, run_at, -priority)) STORED,
    PRIMARY KEY (id),
    INDEX by_place (status, queue, lane, turn, seq)
) $table_options;

-- The blocked jobs, by tag and in order of place. As an index of the jobs, it would be paid for by all of them.
CREATE TABLE IF NOT EXISTS {parked} (
    parked_on VARBINARY(3000) NOT NULL,
    turn BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    id VARBINARY(26) NOT NULL,
    PRIMARY KEY (parked_on, turn, seq, id)
) $table_options;

CREATE TABLE IF NOT EXISTS {history} (
$row_columns,
    worker VARBINARY(1) NOT NULL DEFAULT '',
    PRIMARY KEY (id),
    INDEX by_queue (status, queue, finished_at, id, lane),
    INDEX by_time (finished_at)
) $table_options;

-- Large arguments, whose row then has an empty payload and their size in `apart`. In the row, they would be
-- copied into the history, and twice into the binary log by every change.
CREATE TABLE IF NOT EXISTS {payloads} (
    job VARBINARY(26) NOT NULL PRIMARY KEY,
    arguments LONGBLOB NOT NULL
) $table_options;

CREATE TABLE IF NOT EXISTS {records} (
    `key` VARBINARY(3000) NOT NULL PRIMARY KEY,
    value LONGBLOB NOT NULL,
    expires_at BIGINT NOT NULL,
    INDEX by_expiry (expires_at)
) $table_options;

-- A row for each recent transaction that made work. Its number is the `seq` of the jobs that it added,
-- and idle workers look here for news.
CREATE TABLE IF NOT EXISTS {places} (
    place BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY
) $table_options;

-- The last call of each sender, so that a call whose reply was lost can be repeated safely.
CREATE TABLE IF NOT EXISTS {receipts} (
    sender VARBINARY(32) NOT NULL PRIMARY KEY,
    number BIGINT NOT NULL,
    answer MEDIUMBLOB,
    made_at BIGINT NOT NULL
) $table_options;

CREATE TABLE IF NOT EXISTS {format} (
    stoker_format INTEGER NOT NULL PRIMARY KEY
) $table_options;
INSERT IGNORE INTO {format} VALUES (1);
