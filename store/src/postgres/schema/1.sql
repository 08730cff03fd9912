-- Every value begins with the CRC-32 of its place and the rest, apart from blobs, whose keys hold
-- their hashes. Values are never compressed: most are short, and the time would be the primary's.

CREATE SCHEMA IF NOT EXISTS runstead;

CREATE TABLE runstead.log (
    is_only boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    schema_version integer NOT NULL,
    origin bytea NOT NULL,
    incarnation bigint NOT NULL,
    -- Shows whether a node has the vault key, and tells nothing of it.
    key_check bytea NOT NULL,
    trimmed_through bigint NOT NULL DEFAULT 0,
    has_served boolean NOT NULL DEFAULT false,
    -- While a sled store is being copied in: its journal's end, and the last key that has come.
    copying_position bigint,
    copied_through bytea
);

CREATE TABLE runstead.nodes (
    address text COLLATE "C" PRIMARY KEY,
    certificate bytea NOT NULL,
    version text NOT NULL,
    started_micros bigint NOT NULL,
    takes_shards boolean NOT NULL,
    lease_until timestamptz NOT NULL
);

CREATE TABLE runstead.shards (
    id integer PRIMARY KEY,
    owner text COLLATE "C" REFERENCES runstead.nodes ON DELETE SET NULL,
    epoch bigint NOT NULL DEFAULT 0
);
INSERT INTO runstead.shards (id) SELECT generate_series(0, 63);

CREATE TABLE runstead.streams (stream text COLLATE "C" PRIMARY KEY);

CREATE TABLE runstead.tombstones (stream text COLLATE "C" PRIMARY KEY);

CREATE TABLE runstead.runs (
    first_seq bigint,
    last_seq bigint NOT NULL,
    stream text COLLATE "C",
    value bytea NOT NULL,
    PRIMARY KEY (stream, first_seq)
) WITH (toast_tuple_target = 8160);

CREATE TABLE runstead.keyed_rows (
    stream text COLLATE "C",
    key bytea,
    value bytea NOT NULL,
    PRIMARY KEY (stream, key)
) WITH (toast_tuple_target = 8160, fillfactor = 80);

CREATE TABLE runstead.receipts (
    day bigint,
    stream text COLLATE "C",
    key bytea,
    value bytea NOT NULL,
    PRIMARY KEY (day, stream, key)
) WITH (toast_tuple_target = 8160, fillfactor = 80);

-- The receipts of one group, until they are filed in the table above. A higher id has later values.
CREATE TABLE runstead.loose_receipts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    writer bigint NOT NULL,
    days bigint[] NOT NULL,
    streams text[] COLLATE "C" NOT NULL,
    keys bytea[] NOT NULL,
    contents bytea[] NOT NULL
) WITH (toast_tuple_target = 8160);

CREATE VIEW runstead.all_receipts AS
    SELECT day, stream, key, coalesce(loose.value, filed.value) AS value
    FROM runstead.receipts filed FULL JOIN (
        SELECT DISTINCT ON (day, stream, key) receipt.*
        FROM runstead.loose_receipts, unnest(days, streams, keys, contents) receipt (day, stream, key, value)
        ORDER BY day, stream, key, id DESC
    ) loose USING (day, stream, key);

CREATE TABLE runstead.due (stream text COLLATE "C" PRIMARY KEY, time_micros bigint NOT NULL);
CREATE INDEX ON runstead.due (time_micros, stream);

CREATE TABLE runstead.blobs (key bytea PRIMARY KEY, value bytea NOT NULL, put_at timestamptz NOT NULL DEFAULT now());

CREATE TABLE runstead.links (
    stream text COLLATE "C",
    blob bytea REFERENCES runstead.blobs,
    PRIMARY KEY (stream, blob)
);
CREATE INDEX ON runstead.links (blob);

CREATE TABLE runstead.journal (
    position bigint PRIMARY KEY,
    writer bigint NOT NULL,
    value bytea NOT NULL
) WITH (toast_tuple_target = 8160);

ALTER TABLE runstead.runs ALTER value SET STORAGE EXTERNAL;
ALTER TABLE runstead.keyed_rows ALTER value SET STORAGE EXTERNAL;
ALTER TABLE runstead.receipts ALTER value SET STORAGE EXTERNAL;
ALTER TABLE runstead.loose_receipts ALTER days SET STORAGE EXTERNAL, ALTER streams SET STORAGE EXTERNAL,
    ALTER keys SET STORAGE EXTERNAL, ALTER contents SET STORAGE EXTERNAL;
ALTER TABLE runstead.blobs ALTER value SET STORAGE EXTERNAL;
ALTER TABLE runstead.journal ALTER value SET STORAGE EXTERNAL;

CREATE FUNCTION runstead.journal_end() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((SELECT max(position) FROM runstead.journal), (SELECT trimmed_through FROM runstead.log));
END $$;

-- A whole group commit in one statement, so that a node which freezes holds no lock.
CREATE FUNCTION runstead.append(
    node bigint, shard_ids integer[], epochs bigint[], changes bytea,
    run_streams text[], first_seqs bigint[], last_seqs bigint[], run_values bytea[],
    row_streams text[], row_keys bytea[], row_values bytea[],
    days bigint[], receipt_streams text[], receipt_keys bytea[], receipt_values bytea[],
    due_streams text[], due_times bigint[],
    blob_keys bytea[], blob_values bytea[], link_streams text[], link_blobs bytea[],
    buried text[]
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    held bigint;
    reached bigint;
BEGIN
    -- The locks last until the commit, so a takeover waits for it.
    PERFORM FROM runstead.shards
        WHERE id = ANY (shard_ids) AND epoch = epochs[id + 1] ORDER BY id FOR SHARE;
    GET DIAGNOSTICS held = ROW_COUNT;
    IF held < cardinality(shard_ids) THEN
        RAISE 'another node has taken over';
    END IF;
    IF cardinality(run_streams) > 0 THEN
        INSERT INTO runstead.runs
            SELECT unnest(first_seqs), unnest(last_seqs), unnest(run_streams), unnest(run_values);
    END IF;
    IF 1 = ANY (first_seqs) THEN
        INSERT INTO runstead.streams
            SELECT name FROM unnest(run_streams, first_seqs) run (name, seq) WHERE seq = 1;
    END IF;
    IF array_position(row_values, NULL) IS NOT NULL THEN
        DELETE FROM runstead.keyed_rows WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM runstead.keyed_rows kept WHERE (kept.stream, kept.key) = (gone.stream, gone.key))
            FROM unnest(row_streams, row_keys, row_values) gone (stream, key, value) WHERE value IS NULL
        ));
    END IF;
    IF cardinality(row_streams) > 0 THEN
        INSERT INTO runstead.keyed_rows
            SELECT * FROM unnest(row_streams, row_keys, row_values) kept (stream, key, value) WHERE value IS NOT NULL
            ON CONFLICT (stream, key) DO UPDATE SET value = excluded.value;
    END IF;
    IF cardinality(days) > 0 THEN
        INSERT INTO runstead.loose_receipts VALUES (DEFAULT, node, days, receipt_streams, receipt_keys, receipt_values);
    END IF;
    IF cardinality(due_streams) > 0 THEN
        DELETE FROM runstead.due WHERE stream = ANY (due_streams);
        INSERT INTO runstead.due
            SELECT * FROM unnest(due_streams, due_times) due (stream, time_micros) WHERE time_micros IS NOT NULL;
    END IF;
    IF cardinality(blob_keys) > 0 THEN
        INSERT INTO runstead.blobs SELECT unnest(blob_keys), unnest(blob_values)
            ON CONFLICT (key) DO UPDATE SET put_at = now();
    END IF;
    IF cardinality(link_streams) > 0 THEN
        INSERT INTO runstead.links SELECT unnest(link_streams), unnest(link_blobs) ON CONFLICT DO NOTHING;
    END IF;
    IF cardinality(buried) > 0 THEN
        INSERT INTO runstead.tombstones SELECT unnest(buried) ON CONFLICT DO NOTHING;
    END IF;
    IF changes IS NULL THEN
        RETURN runstead.journal_end();
    END IF;
    -- A sequence would not follow the order of commits. This lock does, and is taken last.
    PERFORM pg_advisory_xact_lock(1920298611, 1);
    INSERT INTO runstead.journal VALUES (runstead.journal_end() + 1, node, changes) RETURNING position INTO reached;
    RETURN reached;
END $$;

-- Files one node's loose receipts, or with null everyone's, and gives the last id among them. Starting
-- after an id passes over the rows that are filed but not yet vacuumed.
CREATE FUNCTION runstead.file_receipts(node bigint, after_id bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    last_id bigint;
BEGIN
    -- Of two filings at once, the one with the earlier values could commit last.
    PERFORM pg_advisory_xact_lock(1920298611, 3);
    WITH gone AS (
        DELETE FROM runstead.loose_receipts WHERE id > after_id AND writer = coalesce(node, writer) RETURNING *
    ), filed AS (
        INSERT INTO runstead.receipts
            SELECT DISTINCT ON (stream, key, day) receipt.*
            FROM gone, unnest(days, streams, keys, contents) receipt (day, stream, key, value)
            ORDER BY stream, key, day, id DESC
            ON CONFLICT (day, stream, key) DO UPDATE SET value = excluded.value
    )
    SELECT max(id) INTO last_id FROM gone;
    RETURN last_id;
END $$;

-- The runs with the records after a seq, until they pass a size. One that is null marks a purge.
CREATE FUNCTION runstead.read(name text, after_seq bigint, limit_bytes bigint)
RETURNS SETOF runstead.runs LANGUAGE plpgsql STABLE AS $$
DECLARE
    run runstead.runs;
BEGIN
    IF EXISTS (SELECT FROM runstead.tombstones WHERE stream = name) THEN
        RETURN NEXT run;
        RETURN;
    END IF;
    SELECT * INTO run FROM runstead.runs
        WHERE stream = name AND first_seq <= after_seq + 1 ORDER BY first_seq DESC LIMIT 1;
    IF run.last_seq > after_seq THEN
        RETURN NEXT run;
        IF limit_bytes <= 1 THEN
            RETURN;
        END IF;
    END IF;
    FOR run IN SELECT * FROM runstead.runs WHERE stream = name AND first_seq > after_seq + 1 ORDER BY first_seq LOOP
        RETURN NEXT run;
        -- Less the checksum and each record's length.
        limit_bytes := limit_bytes - octet_length(run.value) + 4 * (run.last_seq - run.first_seq + 2);
        EXIT WHEN limit_bytes <= 0;
    END LOOP;
END $$;
