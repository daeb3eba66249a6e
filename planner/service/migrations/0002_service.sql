-- What a planner in service keeps besides the archive.

-- Tokens and enrolled machines, as JSON. `secret` is the hash of a token or of an open invitation.
CREATE TABLE holders (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    secret TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

-- Operators' actions. Each hash covers its row and the hash before it.
CREATE TABLE log (
    number BIGINT NOT NULL PRIMARY KEY,
    time BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    detail TEXT NOT NULL,
    hash TEXT NOT NULL
);

-- One row: the lease on this database, which is not copied with it. `expires` is in milliseconds.
CREATE TABLE fence (epoch BIGINT NOT NULL PRIMARY KEY, holder TEXT NOT NULL, expires BIGINT NOT NULL);
INSERT INTO fence (epoch, holder, expires) VALUES (0, '', 0);
