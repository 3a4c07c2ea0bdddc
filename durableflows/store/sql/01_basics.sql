-- The engine's functions take one jsonb request and answer with JSON. Times in both are epoch seconds.

-- The one clock. Tests move it by setting durableflows.clock_offset, in seconds.
CREATE OR REPLACE FUNCTION durableflows_now() RETURNS timestamptz LANGUAGE sql VOLATILE AS $$
    SELECT clock_timestamp() + make_interval(
        secs => coalesce(nullif(current_setting('durableflows.clock_offset', true), '')::float8, 0))
$$;

CREATE OR REPLACE FUNCTION durableflows_clock(request jsonb) RETURNS jsonb LANGUAGE sql VOLATILE AS $$
    SELECT to_jsonb(date_part('epoch', durableflows_now()))
$$;

-- A version 7 UUID whose twelve spare bits hold the microseconds, so that ids sort in order of creation.
CREATE OR REPLACE FUNCTION durableflows_new_id(microseconds bigint, seed bytea DEFAULT uuid_send(gen_random_uuid()))
RETURNS uuid LANGUAGE sql VOLATILE AS $$
    SELECT encode(
        int8send((microseconds / 1000) * 65536 + 28672 + microseconds % 1000)
        || set_bit(set_bit(substr(sha256(seed || int8send(microseconds)), 1, 8), 7, 1), 6, 0), 'hex')::uuid
$$;

-- A notifying commit holds a server-wide lock through its disk flush. Only one transaction at a time
-- notifies, and the others skip it: workers look again after every hint, and they poll.
CREATE OR REPLACE FUNCTION durableflows_hint() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(hashtext('durableflows.hint'), 0) THEN
        NOTIFY durableflows;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION durableflows_hint_at_commit() RETURNS trigger LANGUAGE plpgsql
SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM durableflows_hint();
    RETURN NULL;
END $$;

-- Deferred, so that a long transaction does not keep the others from notifying.
DROP TRIGGER IF EXISTS durableflows_hint ON durableflows_work;
CREATE CONSTRAINT TRIGGER durableflows_hint AFTER INSERT ON durableflows_work
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.announce)
    EXECUTE FUNCTION durableflows_hint_at_commit();

DROP TRIGGER IF EXISTS durableflows_hint ON durableflows_inboxitem;
CREATE CONSTRAINT TRIGGER durableflows_hint AFTER INSERT ON durableflows_inboxitem
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.kind <> 'child' AND NEW.due_at <= NEW.sent_at)
    EXECUTE FUNCTION durableflows_hint_at_commit();

-- The state of a run that has become due. One with a concurrency key must first be admitted.
CREATE OR REPLACE FUNCTION durableflows_due_state(queue text, concurrency_key text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN concurrency_key IS NULL OR queue = '' THEN 'ready' ELSE 'held' END
$$;

-- Whether an inbox item of this kind must reach a run's owner before its next step.
CREATE OR REPLACE FUNCTION durableflows_steers(kind text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT kind IN ('cancel', 'pause', 'terminate')
$$;

-- Whether a worker can take a run. With no list of queues, it serves them all.
CREATE OR REPLACE FUNCTION durableflows_serves(workflows jsonb, queues jsonb, workflow text, queue text)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT workflows ? workflow AND coalesce(queues ? queue, true)
$$;

-- Makes runs due. The caller has locked their work rows.
CREATE OR REPLACE FUNCTION durableflows_wake(runs uuid[], quietly boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
BEGIN
    IF cardinality(runs) > 0 THEN
        UPDATE durableflows_work
        SET state = durableflows_due_state(queue, concurrency_key), due_at = least(due_at, moment)
        WHERE run_id = ANY (runs);
        UPDATE durableflows_workflowrun SET status = 'queued', reason = '', error = NULL WHERE id = ANY (runs);
        PERFORM durableflows_hint() WHERE NOT quietly;
    END IF;
END $$;

-- GIN indexes are declared here because Django's need django.contrib.postgres to be installed.
CREATE INDEX IF NOT EXISTS durableflows_run_tags ON durableflows_workflowrun
    USING gin (tags jsonb_path_ops) WHERE tags IS NOT NULL;
CREATE INDEX IF NOT EXISTS durableflows_run_subjects ON durableflows_workflowrun
    USING gin (subjects jsonb_path_ops) WHERE subjects IS NOT NULL;

-- These tables churn whatever their size, and truncating one would take an exclusive lock.
DO $$
DECLARE
    churning text;
BEGIN
    FOREACH churning IN ARRAY ARRAY['work', 'inboxitem', 'admission', 'worker', 'queue'] LOOP
        EXECUTE format(
            'ALTER TABLE %I SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000, '
            'autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on, vacuum_truncate = false)',
            'durableflows_' || churning);
    END LOOP;
END $$;
