-- Purposes and all that they do: coverage, jobs, residencies, receipts, recipes and tasks, as JSON.
-- Whatever in a body could name a file or a person is sealed.
CREATE TABLE ledger (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    -- The Purpose, for the kinds that are listed by it.
    owner TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;
CREATE INDEX ledger_by_owner ON ledger (kind, owner, name) WHERE owner <> '';
