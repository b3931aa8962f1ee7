"""The database's tables. Blobs are records, which can gain fields with no new version."""

SCHEMA_VERSION = 1
APPLICATION_ID = 0x6E737472  # "nstr"

# An earlier release can ignore these, so they are added to its database with no new version.
LATER_TABLES = """
-- For fair share: each user's slot-seconds, decayed to the time `at`.
CREATE TABLE IF NOT EXISTS charges (
    user TEXT PRIMARY KEY, amount REAL NOT NULL, at REAL NOT NULL
) WITHOUT ROWID;
-- For the summary that an array sends by mail.
CREATE TABLE IF NOT EXISTS array_tallies (job INTEGER PRIMARY KEY, record BLOB NOT NULL);
"""

SCHEMA = """
CREATE TABLE cluster (id INTEGER PRIMARY KEY CHECK (id = 1), record BLOB NOT NULL);

CREATE TABLE hosts (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
-- Apart from the records, since nearly every roster changes one.
CREATE TABLE marks (host TEXT PRIMARY KEY, highest_sent INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    owner BLOB NOT NULL,
    submit_host TEXT NOT NULL,
    submitted_at REAL NOT NULL,
    priority INTEGER NOT NULL,
    session TEXT NOT NULL,
    needs BLOB NOT NULL,
    rules BLOB,
    progress BLOB NOT NULL -- msgpack: edges of the unfinished, held, failed and restarted tasks
);
CREATE INDEX jobs_by_name ON jobs (name);
CREATE INDEX jobs_by_owner ON jobs (owner_name);
-- Apart from the jobs, so that a task's end does not write the script again.
CREATE TABLE specs (job INTEGER PRIMARY KEY, spec BLOB NOT NULL);
CREATE TABLE task_errors (
    job INTEGER, task INTEGER, record BLOB NOT NULL, PRIMARY KEY (job, task)
) WITHOUT ROWID;
-- With a rowid, or each record of over 500 bytes would get a page to itself.
CREATE TABLE runs (id TEXT PRIMARY KEY, number INTEGER NOT NULL, record BLOB NOT NULL);
-- Each unfinished Operation, followed by its steps.
CREATE TABLE operations (
    id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, token TEXT NOT NULL, record BLOB NOT NULL
);
CREATE INDEX operations_by_token ON operations (uid, token);

-- The first answer to each Submit and Control, for when it is repeated.
CREATE TABLE answers (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    uid INTEGER NOT NULL,
    token TEXT NOT NULL,
    job INTEGER,
    record BLOB NOT NULL,
    UNIQUE (uid, token)
);

CREATE TABLE accounting (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    job INTEGER NOT NULL,
    task INTEGER NOT NULL,
    name TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX accounting_by_job ON accounting (job);
CREATE INDEX accounting_by_name ON accounting (name);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    job INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    session TEXT,
    record BLOB NOT NULL
);
CREATE INDEX events_by_job ON events (job);
CREATE INDEX events_by_session ON events (session, uid) WHERE session IS NOT NULL;
"""
