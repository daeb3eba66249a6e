-- Ids are 16 raw bytes, times are Unix seconds, and records are as docs/format.md has them.
-- No path or content digest is here except sealed.

-- One row: the key file that this catalogue goes with, and the size of every block.
CREATE TABLE archive (id BLOB NOT NULL PRIMARY KEY, block_bytes BIGINT NOT NULL);

-- Inserting the next number is the compare-and-set that moves a collection's head.
CREATE TABLE versions (
    collection TEXT NOT NULL,
    number BIGINT NOT NULL,
    committed BIGINT NOT NULL,
    root BLOB NOT NULL,
    PRIMARY KEY (collection, number)
);

-- Sealed entries, end to end. Pages count from 0.
CREATE TABLE run_pages (
    run BLOB NOT NULL,
    page BIGINT NOT NULL,
    entries BLOB NOT NULL,
    PRIMARY KEY (run, page)
);

-- The entries of commits that have not ended. Pages are in path order, with gaps.
CREATE TABLE drafts (run BLOB NOT NULL PRIMARY KEY, collection TEXT NOT NULL);

CREATE TABLE cartridges (
    barcode TEXT NOT NULL PRIMARY KEY,
    label BLOB NOT NULL,
    state TEXT NOT NULL,
    note TEXT NOT NULL,
    end_block BIGINT NOT NULL,
    last_index BIGINT,
    used_bytes BIGINT NOT NULL,
    -- Which member of new stripes it takes, while it is in the open cohort.
    member BIGINT,
    -- 'vaulted' or 'lost', where an operator has said so.
    away TEXT
);

-- Only stripes whose every member has been read back. `number` is the order of writing.
CREATE TABLE stripes (number INTEGER PRIMARY KEY, descriptor BLOB NOT NULL);

CREATE TABLE fragments (
    stripe BIGINT NOT NULL,
    member BIGINT NOT NULL,
    barcode TEXT NOT NULL,
    block BIGINT NOT NULL,
    -- The serial number of the drive that wrote it.
    drive TEXT NOT NULL,
    -- When it was last read back, whole or not.
    checked BIGINT NOT NULL,
    -- What was wrong when it last failed to read.
    damage TEXT,
    PRIMARY KEY (stripe, member)
) WITHOUT ROWID;
CREATE INDEX fragments_by_cartridge ON fragments (barcode, block);

-- The stripe that holds a strand from `start` on.
CREATE TABLE strands (
    strand BLOB NOT NULL,
    start BIGINT NOT NULL,
    stripe BIGINT NOT NULL,
    PRIMARY KEY (strand, start)
) WITHOUT ROWID;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    state TEXT NOT NULL,
    created BIGINT NOT NULL,
    request BLOB NOT NULL,
    outcome BLOB
);
CREATE INDEX jobs_by_state ON jobs (state);
