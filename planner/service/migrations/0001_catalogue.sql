-- Ids are 16 raw bytes, times are Unix seconds, and records are as docs/format.md has them.
-- No path or content digest is here except sealed.

-- One row.
CREATE TABLE archive (
    id BLOB NOT NULL PRIMARY KEY,
    block_bytes BIGINT NOT NULL,
    last_stripe BIGINT NOT NULL,
    last_job BIGINT NOT NULL,
    -- How the catalogue stands to the cartridges.
    lag TEXT NOT NULL,
    -- The fingerprint of the key tree that `withdrawn` goes with.
    keys_seen BLOB NOT NULL,
    -- Jobs are sealed under it.
    journal_leaf BLOB NOT NULL
);

CREATE TABLE versions (
    collection TEXT NOT NULL,
    number BIGINT NOT NULL,
    branch TEXT NOT NULL,
    state TEXT NOT NULL,
    job BIGINT,
    root BLOB NOT NULL,
    PRIMARY KEY (collection, number)
);
CREATE INDEX versions_by_branch ON versions (collection, branch, number);

-- Policies, branches, tags, holds, extracts and orders, as JSON. `time` is in nanoseconds.
CREATE TABLE records (
    collection TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    time BIGINT NOT NULL,
    body TEXT NOT NULL,
    -- 0: on no tape. 1: on another collection's. 2: on its own, or never to be.
    taped BIGINT NOT NULL,
    PRIMARY KEY (collection, kind, name)
);
CREATE INDEX records_by_kind ON records (kind, name);
CREATE INDEX records_waiting ON records (collection) WHERE taped < 2;

CREATE TABLE runs (
    id BLOB NOT NULL PRIMARY KEY,
    collection TEXT NOT NULL,
    -- The branch of its commit, until that has ended.
    branch TEXT,
    -- For a draft, the content that it names so far. A finished run has none.
    draft_bytes BIGINT
);
CREATE INDEX runs_by_collection ON runs (collection, branch);

-- Whole sealed entries, end to end. In a finished run, a page's number is its offset.
CREATE TABLE run_pages (
    run BLOB NOT NULL,
    page BIGINT NOT NULL,
    entries BLOB NOT NULL,
    PRIMARY KEY (run, page)
);

-- A sealed index of each 16 MiB of a run. It can be made again from the run.
CREATE TABLE hints (
    run BLOB NOT NULL,
    segment BIGINT NOT NULL,
    leaf BLOB NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (run, segment)
);

-- Entries whose keys are gone, and the living entries that share an ordinal with one.
CREATE TABLE withdrawn (run BLOB NOT NULL PRIMARY KEY, marks BLOB NOT NULL);

-- The leaves of what has been dropped from here, but may be in a backup or on tape.
CREATE TABLE litter (
    collection TEXT NOT NULL,
    id BLOB NOT NULL,
    leaves BLOB NOT NULL,
    PRIMARY KEY (collection, id)
);

CREATE TABLE cartridges (
    barcode TEXT NOT NULL PRIMARY KEY,
    label BLOB NOT NULL,
    state TEXT NOT NULL,
    note TEXT NOT NULL,
    end_block BIGINT NOT NULL,
    last_index BIGINT,
    used_bytes BIGINT NOT NULL,
    labelled BIGINT NOT NULL,
    -- Which member of new stripes it takes, while it is in an open cohort.
    cohort TEXT NOT NULL,
    member BIGINT,
    -- Where it was last seen.
    library TEXT NOT NULL,
    site TEXT NOT NULL,
    away TEXT
);

-- Only stripes whose every member has been read back. `number` is the order of writing.
CREATE TABLE stripes (
    number BIGINT NOT NULL PRIMARY KEY,
    k BIGINT NOT NULL,
    m BIGINT NOT NULL,
    written BIGINT NOT NULL,
    descriptor BLOB NOT NULL
);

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

-- The live ranges of strands, and where in which xorb each is. A stripe with none is forgotten.
CREATE TABLE pieces (
    strand BLOB NOT NULL,
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    stripe BIGINT NOT NULL,
    member BIGINT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (strand, start)
) WITHOUT ROWID;
CREATE INDEX pieces_by_stripe ON pieces (stripe);

CREATE TABLE strands (
    id BLOB NOT NULL PRIMARY KEY,
    collection TEXT NOT NULL,
    split BIGINT
) WITHOUT ROWID;
CREATE INDEX strands_by_collection ON strands (collection);

-- The objects that indexes list, and the records that those point to. They stay live for good.
CREATE TABLE anchors (
    strand BLOB NOT NULL,
    start BIGINT NOT NULL,
    part BLOB NOT NULL,
    listed BIGINT NOT NULL,
    PRIMARY KEY (strand, start)
) WITHOUT ROWID;

-- Only a backup has any: the files that go with the catalogue.
CREATE TABLE files (name TEXT NOT NULL PRIMARY KEY, body BLOB NOT NULL);

CREATE TABLE jobs (
    id BIGINT NOT NULL PRIMARY KEY,
    state TEXT NOT NULL,
    created BIGINT NOT NULL,
    request BLOB NOT NULL,
    outcome BLOB
);
CREATE INDEX jobs_by_state ON jobs (state);
