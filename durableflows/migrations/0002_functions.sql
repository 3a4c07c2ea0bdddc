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

-- Decides a start whose key is in use. Returns the answer, or null if a new run may now take the key.
CREATE OR REPLACE FUNCTION durableflows_settle_key(request jsonb, due timestamptz, digests jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    holder record;
    was_due timestamptz;
    policy text := coalesce(request->>'if_exists', 'same');
BEGIN
    SELECT id, workflow, ended_at, input_digests, options INTO holder
    FROM durableflows_workflowrun WHERE key = request->>'key' AND holds_key;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    IF holder.ended_at IS NULL OR policy NOT IN ('reuse_open', 'debounce') THEN
        IF holder.workflow <> request->>'workflow' THEN
            RETURN jsonb_build_object('conflict', format('The key %L names run %s of another workflow, %s. '
                'Use another key.', request->>'key', holder.id, holder.workflow));
        END IF;
        -- Two starts from Python are compared exactly; any other pair, as plain JSON.
        IF policy = 'same' AND NOT coalesce(
            holder.input_digests->>'exact' = digests->>'exact',
            holder.input_digests->'plain' ?| ARRAY(SELECT jsonb_array_elements_text(digests->'plain')), false)
        THEN
            RETURN jsonb_build_object('conflict', format('The key %L names run %s, which was started with other '
                'arguments. Use another key, or if_exists ''reuse''.', request->>'key', holder.id));
        END IF;
        IF policy <> 'debounce' THEN
            RETURN jsonb_build_object('ids', jsonb_build_array(holder.id), 'created', false);
        END IF;

        IF NOT coalesce(holder.options ? 'debounced', false) THEN
            RETURN jsonb_build_object('conflict', format('The key %L names run %s, which is open and was started '
                'without debounce. Use another key.', request->>'key', holder.id));
        END IF;

        -- A debounced run gives up its key at its first claim. If that claim commits while this waits, the row
        -- is locked though it no longer matches, and only undoing the block frees it for its worker.
        BEGIN
            SELECT due_at INTO STRICT was_due FROM durableflows_work WHERE run_id = holder.id AND token = 0
            FOR NO KEY UPDATE;
        EXCEPTION WHEN no_data_found THEN NULL;
        END;
        IF was_due IS NOT NULL THEN
            UPDATE durableflows_work SET due_at = due, state = CASE state WHEN 'paused' THEN state ELSE 'waiting' END
            WHERE run_id = holder.id;
            UPDATE durableflows_workflowrun
            SET input = request#>>'{inputs,0,0}', input_is_plain = request ? 'plain', input_digests = digests,
                subjects = request#>'{inputs,0,1}', context = request->>'context'
            WHERE id = holder.id;
            UPDATE durableflows_inboxitem SET due_at = due_at + (due - was_due)
            WHERE run_id = holder.id AND kind NOT IN ('signal', 'ask') AND due_at > sent_at;
            RETURN jsonb_build_object('ids', jsonb_build_array(holder.id), 'created', false);
        END IF;
    END IF;

    UPDATE durableflows_workflowrun SET holds_key = false WHERE id = holder.id AND holds_key;
    RETURN NULL;
END $$;

-- A timeout is an inbox item that falls due later, so it fires even if no worker takes the run.
CREATE OR REPLACE FUNCTION durableflows_set_timeout(runs uuid[], item_kind text, since timestamptz, seconds float8)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO durableflows_inboxitem (run_id, kind, name, sent_at, due_at)
    SELECT unnest(runs), item_kind,
        format(CASE item_kind WHEN 'cancel' THEN 'The run passed its timeout of %s s.'
                              ELSE 'No worker took the step within its queue_timeout of %s s.' END, seconds),
        least(since, durableflows_now()), since + make_interval(secs => seconds);
END $$;

-- Every start goes through here: one run for each of request.inputs, which are [input, subjects] pairs.
-- A refusal is an answer, not an error, so that the caller's transaction stays usable with no savepoint.
CREATE OR REPLACE FUNCTION durableflows_start(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    due timestamptz := greatest(moment, to_timestamp((request->>'at')::float8),
                                moment + make_interval(secs => (request->>'delay')::float8));
    first_microsecond bigint := date_part('epoch', moment) * 1e6;
    -- Randomness costs the server more than a hash does, and more than it costs Python.
    seed bytea := coalesce(decode(request->>'seed', 'hex'), uuid_send(gen_random_uuid()));
    -- A retry or a fork gets the timeout anew.
    kept_options jsonb := CASE WHEN request ? 'timeout'
        THEN coalesce(request->'options', '{}') || jsonb_build_object('timeout', request->'timeout')
        ELSE request->'options' END;
    digests jsonb;
    runs uuid[];
    answer jsonb;
BEGIN
    IF request ? 'key' THEN
        SELECT jsonb_build_object('exact', request->'digest',
                                  'plain', coalesce(jsonb_agg(encode(sha256(textsend(form::text)), 'base64')), '[]'))
        INTO digests FROM jsonb_array_elements(request->'plain_forms') form;
    END IF;

    LOOP
        WITH created AS (
            INSERT INTO durableflows_workflowrun (
                id, workflow, kind, status, key, holds_key, queue, priority, concurrency_key, input,
                input_is_plain, input_digests, subjects, options, context, tags, parent_id, detached, created_at)
            SELECT durableflows_new_id(first_microsecond + ordinal, seed), request->>'workflow',
                coalesce(request->>'kind', 'workflow'), 'queued', request->>'key', request ? 'key',
                request->>'queue', coalesce((request->'priority')::smallint, 0), request->>'concurrency_key',
                given->>0, request ? 'plain', digests, given->1, kept_options, request->>'context',
                request->'tags', (request->>'parent')::uuid, request ? 'detached',
                moment + (ordinal - 1) * interval '1 microsecond'
            FROM jsonb_array_elements(request->'inputs') WITH ORDINALITY AS inputs (given, ordinal)
            ON CONFLICT (key) WHERE holds_key DO NOTHING
            RETURNING id, workflow, queue, priority, concurrency_key, created_at
        ), queued AS (
            INSERT INTO durableflows_work (
                run_id, workflow, queue, priority, concurrency_key, turn, state, due_at, announce)
            SELECT id, workflow, queue, priority, concurrency_key, (request->'turn')::bigint,
                CASE WHEN due > moment THEN 'waiting' ELSE durableflows_due_state(queue, concurrency_key) END,
                due + (created_at - moment), created_at = moment
            FROM created
        )
        SELECT array_agg(id) INTO runs FROM created;
        EXIT WHEN runs IS NOT NULL OR NOT request ? 'key';

        answer := durableflows_settle_key(request, due, digests);
        IF answer IS NOT NULL THEN
            RETURN answer;
        END IF;
    END LOOP;

    IF request ? 'timeout' THEN
        PERFORM durableflows_set_timeout(runs, 'cancel', due, (request->'timeout')::float8);
    END IF;
    IF request ? 'queue_timeout' THEN
        PERFORM durableflows_set_timeout(runs, 'expire', due, (request->'queue_timeout')::float8);
    END IF;
    RETURN jsonb_build_object('ids', runs, 'created', true);
END $$;

-- SQL cannot know what a workflow declares. The first worker that does fills it in.
CREATE OR REPLACE FUNCTION durableflows_route(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    runs uuid[] := ARRAY(
        SELECT run_id FROM durableflows_work
        WHERE state = 'ready' AND queue = '' AND workflow = request->>'workflow'
        ORDER BY priority, due_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    UPDATE durableflows_work
    SET queue = request->>'queue', state = durableflows_due_state(request->>'queue', concurrency_key)
    WHERE run_id = ANY (runs);
    UPDATE durableflows_workflowrun SET queue = request->>'queue', kind = request->>'kind' WHERE id = ANY (runs);
    PERFORM durableflows_hint();
    RETURN to_jsonb(cardinality(runs));
END $$;

-- Whether this very transaction wrote the run, in which case no worker can see it yet.
CREATE OR REPLACE FUNCTION durableflows_is_uncommitted(request jsonb) RETURNS jsonb LANGUAGE sql VOLATILE AS $$
    SELECT to_jsonb(EXISTS (
        SELECT FROM durableflows_work w, LATERAL (SELECT pg_current_xact_id_if_assigned()::text::bigint) own (xid),
            -- A savepoint's id follows its transaction's, and xmin holds only the low 32 bits.
            LATERAL (SELECT (w.xmin::text::bigint - own.xid) & 4294967295) since (distance)
        WHERE w.run_id = (request->>'run')::uuid AND CASE WHEN distance < 100000000
            THEN pg_xact_status((own.xid + distance)::text::xid8) = 'in progress' END))
$$;

-- Sends a cancel or a terminate to the open children of runs whose work rows the caller has locked.
-- A child starts under that same lock, so none escapes.
CREATE OR REPLACE FUNCTION durableflows_reach_children(parents uuid[], item_kind text, why text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
BEGIN
    INSERT INTO durableflows_inboxitem (run_id, kind, name, sent_at, due_at)
    SELECT id, item_kind, why, moment, moment FROM durableflows_workflowrun
    WHERE parent_id = ANY (parents) AND ended_at IS NULL AND NOT detached;
END $$;

CREATE OR REPLACE FUNCTION durableflows_cancel(run uuid, why text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE durableflows_work SET cancel_reason = coalesce(cancel_reason, why), pause_wanted = false
    WHERE run_id = run;
    PERFORM durableflows_reach_children(ARRAY[run], 'cancel', 'Its parent was cancelled.');
END $$;

-- Copies the outcome of ended runs into each history that waits for them, and wakes those runs.
CREATE OR REPLACE FUNCTION durableflows_tell_watchers(ended uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH told AS (
        UPDATE durableflows_workflowstep s
        SET (status, outcome, ended_at) = (
            SELECT r.status, coalesce(r.result, r.error), r.ended_at
            FROM durableflows_workflowrun r WHERE r.id = s.child_id)
        WHERE s.child_id = ANY (ended) AND s.status = 'waiting'
        RETURNING s.run_id, s.ended_at
    )
    INSERT INTO durableflows_inboxitem (run_id, kind, sent_at, due_at)
    SELECT run_id, 'child', ended_at, ended_at FROM told;
END $$;

-- Call after writing a waiting entry for a run that exists already, and so may have ended.
CREATE OR REPLACE FUNCTION durableflows_watch(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    child uuid := request->>'run';
BEGIN
    PERFORM FROM durableflows_work WHERE run_id = child FOR KEY SHARE;
    IF FOUND THEN
        RETURN NULL;
    END IF;
    IF EXISTS (SELECT FROM durableflows_workflowrun WHERE id = child) THEN
        PERFORM durableflows_tell_watchers(ARRAY[child]);
    ELSE
        UPDATE durableflows_workflowstep
        SET status = 'failed', ended_at = durableflows_now(),
            outcome = durableflows_error('RunNotFound', format('Run %s has been deleted.', child))
        WHERE child_id = child AND status = 'waiting';
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION durableflows_error(class text, message text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT json_build_object('type', 'durableflows.exceptions:' || class, 'message', message)::text
$$;

-- The one path that ends runs. `endings` maps each run id to {status, result, error, failed_position},
-- and an input if the run's own is to be erased.
-- A run that a sender's open transaction has locked is left out of the answer, to be tried again.
CREATE OR REPLACE FUNCTION durableflows_end(endings jsonb) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    ended uuid[] := ARRAY(
        SELECT run_id FROM durableflows_work
        WHERE run_id = ANY (ARRAY(SELECT jsonb_object_keys(endings)::uuid)) FOR UPDATE SKIP LOCKED);
    terminated uuid[];
BEGIN
    DELETE FROM durableflows_work WHERE run_id = ANY (ended);
    WITH closed AS (
        UPDATE durableflows_workflowrun
        SET (status, result, error, failed_position, reason, ended_at, input, input_is_plain) = (
            SELECT e->>'status', e->>'result', e->>'error', (e->>'failed_position')::int, '', moment,
                coalesce(e->>'input', input), input_is_plain AND NOT e ? 'input'
            FROM (SELECT endings->(id::text) OFFSET 0) ending (e))
        WHERE id = ANY (ended) RETURNING id, status
    )
    SELECT array_agg(id) INTO terminated FROM closed WHERE status = 'terminated';
    DELETE FROM durableflows_inboxitem WHERE id = ANY (ARRAY(
        SELECT id FROM durableflows_inboxitem WHERE run_id = ANY (ended) AND kind NOT IN ('signal', 'ask')
        FOR UPDATE SKIP LOCKED));

    PERFORM durableflows_tell_watchers(ended);
    IF terminated IS NOT NULL THEN
        PERFORM durableflows_reach_children(terminated, 'terminate', 'Its parent was terminated.');
    END IF;
    PERFORM durableflows_reach_children(ended, 'cancel', 'Its parent ended.');
    RETURN ended;
END $$;

-- The run that an id or a key names.
CREATE OR REPLACE FUNCTION durableflows_find(key_or_id text) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    run uuid;
BEGIN
    IF key_or_id ~* '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN
        run := key_or_id;
        IF EXISTS (SELECT FROM durableflows_workflowrun WHERE id = run) THEN
            RETURN run;
        END IF;
    END IF;
    -- A debounced run that has begun holds its key no more, but answers to it until the next start.
    RETURN coalesce(
        (SELECT id FROM durableflows_workflowrun WHERE key = key_or_id AND holds_key),
        (SELECT id FROM (
            SELECT id, key, options FROM durableflows_workflowrun
            WHERE key IS NOT NULL AND reverse(lower(key)) COLLATE "C" = reverse(lower(key_or_id)) OFFSET 0) alike
         WHERE key = key_or_id AND options ? 'debounced' ORDER BY id DESC LIMIT 1));
END $$;

CREATE OR REPLACE FUNCTION durableflows_look_up(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    run uuid := durableflows_find(request->>'to');
BEGIN
    RETURN (SELECT jsonb_build_object('id', id, 'key', key) FROM durableflows_workflowrun WHERE id = run);
END $$;

-- Gives a run the signals that were held for its key. A run's first claim calls this, and so does
-- the delivery of a held signal: whichever of the start and the signal commits last sees the other.
CREATE OR REPLACE FUNCTION durableflows_adopt_signals(run uuid, run_key text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held record;
BEGIN
    FOR held IN
        SELECT id, dedupe, held_until FROM durableflows_inboxitem WHERE held_for = run_key FOR UPDATE SKIP LOCKED
    LOOP
        IF held.held_until < (SELECT created_at FROM durableflows_workflowrun WHERE id = run)
            OR EXISTS (SELECT FROM durableflows_inboxitem WHERE run_id = run AND dedupe = held.dedupe)
        THEN
            DELETE FROM durableflows_inboxitem WHERE id = held.id;
        ELSE
            UPDATE durableflows_inboxitem
            SET run_id = run, held_for = NULL, held_until = NULL, due_at = durableflows_now() WHERE id = held.id;
        END IF;
    END LOOP;
END $$;

-- Runs in the sender's transaction. Its only lock, FOR KEY SHARE, holds back nothing but the run's ending.
-- The outcome is sent, held, duplicate, ended or missing.
CREATE OR REPLACE FUNCTION durableflows_send(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    run uuid := durableflows_find(request->>'to');
    is_open boolean;
    item bigint;
BEGIN
    IF run IS NULL AND NOT request ? 'hold' THEN
        RETURN jsonb_build_object('outcome', 'missing');
    ELSIF run IS NOT NULL THEN
        PERFORM FROM durableflows_work WHERE run_id = run FOR KEY SHARE;
        is_open := FOUND;
        IF request ? 'dedupe' THEN
            PERFORM durableflows_adopt_signals(id, key) FROM durableflows_workflowrun WHERE id = run AND holds_key;
            IF EXISTS (SELECT FROM durableflows_inboxitem WHERE run_id = run AND dedupe = request->>'dedupe') THEN
                RETURN jsonb_build_object('outcome', 'duplicate', 'run', run);
            END IF;
        END IF;
        IF NOT is_open THEN
            RETURN jsonb_build_object('outcome', 'ended', 'run', run);
        END IF;
    END IF;

    INSERT INTO durableflows_inboxitem (
        run_id, kind, name, payload, payload_is_plain, dedupe, held_for, held_until, sent_at, due_at)
    VALUES (run, request->>'kind', request->>'name', request->>'payload', request ? 'plain', request->>'dedupe',
        CASE WHEN run IS NULL THEN request->>'to' END,
        CASE WHEN run IS NULL THEN moment + make_interval(secs => (request->'hold')::float8) END, moment, moment)
    ON CONFLICT DO NOTHING RETURNING id INTO item;
    RETURN jsonb_build_object('run', run, 'item', item,
        'outcome', CASE WHEN item IS NULL THEN 'duplicate' WHEN run IS NULL THEN 'held' ELSE 'sent' END);
END $$;

-- The oldest unread signals and asks that a waiting run has a use for.
CREATE OR REPLACE FUNCTION durableflows_unread(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT coalesce(json_agg(json_build_array(
            id, kind, name, payload, payload_is_plain, date_part('epoch', sent_at))), '[]')
        FROM (
            SELECT * FROM durableflows_inboxitem
            WHERE run_id = (request->>'run')::uuid AND position IS NULL AND kind IN ('signal', 'ask')
                AND request->kind ? name AND NOT request->'skip' @> to_jsonb(id)
            ORDER BY position, id LIMIT (request->'limit')::int) unread);
END $$;

-- Applies one cancel, terminate, pause, resume or expiry to a run whose work row the caller has locked.
-- Returns the ending that it calls for, if any.
CREATE OR REPLACE FUNCTION durableflows_steer(run uuid, item_kind text, why text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    w durableflows_work;
BEGIN
    SELECT * INTO w FROM durableflows_work WHERE run_id = run;

    IF item_kind = 'terminate' THEN
        -- Fence the owner out now, in case the ending has to wait for a sender.
        UPDATE durableflows_work SET state = 'paused', token = -1, worker_id = NULL WHERE run_id = run;
        RETURN jsonb_build_object('status', 'terminated', 'error', durableflows_error('Cancelled', why));

    ELSIF item_kind = 'expire' AND w.token = 0 THEN
        RETURN jsonb_build_object('status', 'failed', 'error', durableflows_error('StepTimeout', why));

    ELSIF item_kind = 'cancel' AND w.state <> 'running'
        AND (SELECT kind FROM durableflows_workflowrun WHERE id = run) <> 'workflow' AND w.queue <> ''
        AND NOT EXISTS (SELECT FROM durableflows_workflowstep WHERE run_id = run AND ended_at IS NOT NULL)
    THEN
        -- A single step has no clean-up to run, so it needs no worker to be cancelled.
        RETURN jsonb_build_object('status', 'cancelled', 'error', durableflows_error('Cancelled', why));

    ELSIF item_kind = 'cancel' AND w.cancel_reason IS NULL THEN
        PERFORM durableflows_cancel(run, why);
        IF w.state IN ('waiting', 'paused') THEN
            PERFORM durableflows_wake(ARRAY[run]);
        ELSE
            UPDATE durableflows_work SET woken = true WHERE run_id = run;
        END IF;

    ELSIF item_kind = 'pause' AND w.state = 'running' THEN
        UPDATE durableflows_work SET pause_wanted = true WHERE run_id = run;

    ELSIF item_kind = 'pause' THEN
        UPDATE durableflows_work SET state = 'paused' WHERE run_id = run;
        UPDATE durableflows_workflowrun SET status = 'paused', reason = why WHERE id = run;

    ELSIF item_kind = 'resume' THEN
        UPDATE durableflows_work SET pause_wanted = false, crashes = 0, blocked_versions = NULL WHERE run_id = run;
        IF w.state = 'paused' AND w.token = 0 AND w.due_at > durableflows_now() THEN
            UPDATE durableflows_work SET state = 'waiting' WHERE run_id = run;
            UPDATE durableflows_workflowrun SET status = 'queued', reason = '' WHERE id = run;
        ELSIF w.state IN ('paused', 'blocked') THEN
            PERFORM durableflows_reopen_blocking_steps(run);
            PERFORM durableflows_wake(ARRAY[run]);
        END IF;
    END IF;
    RETURN NULL;
END $$;

-- The steps whose failure blocks a run instead of failing it get a new set of attempts.
CREATE OR REPLACE FUNCTION durableflows_reopen_blocking_steps(run uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    SELECT kind, history_start INTO r FROM durableflows_workflowrun WHERE id = run;
    UPDATE durableflows_workflowstep
    SET status = 'retrying', attempts = 0, outcome = NULL, child_id = NULL, wake_at = NULL, ended_at = NULL
    WHERE run_id = run AND position >= r.history_start AND status IN ('failed', 'cancelled', 'terminated')
        AND (kind = 'compensation' OR r.kind = 'delivery');
    IF FOUND THEN
        UPDATE durableflows_workflowrun SET revision = revision + 1 WHERE id = run;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION durableflows_deliver_held(item bigint, run_key text, until timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM durableflows_adopt_signals(run, run_key) FROM durableflows_find(run_key) run WHERE run IS NOT NULL;
    DELETE FROM durableflows_inboxitem WHERE id = item AND run_id IS NULL AND until <= durableflows_now();
    -- A first claim skips a signal that is locked, as this one is now. So look again, ever more rarely.
    UPDATE durableflows_inboxitem
    SET due_at = least(until, durableflows_now() + greatest(durableflows_now() - sent_at, '1 second'))
    WHERE id = item AND run_id IS NULL;
END $$;

-- Turns due inbox items into wake-ups and steering: everyone's, or the steering of request.run.
-- It waits for no lock. Answers with the number handled, and the runs that ended or woke.
-- With request.quietly, it is for the caller to tell other workers of those.
CREATE OR REPLACE FUNCTION durableflows_deliver(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    items bigint[];
    batch record;
    item record;
    w record;
    ending jsonb;
    waking uuid[] := '{}';
    ended uuid[] := '{}';
    handled int := 0;
BEGIN
    IF request ? 'run' THEN
        items := ARRAY(
            SELECT id FROM (
                SELECT id, due_at FROM durableflows_inboxitem
                WHERE run_id = (request->>'run')::uuid AND kind NOT IN ('signal', 'ask')
                OFFSET 0 FOR UPDATE SKIP LOCKED) steering
            WHERE due_at <= moment);
    ELSE
        items := ARRAY(
            SELECT id FROM durableflows_inboxitem WHERE due_at <= moment
            ORDER BY due_at LIMIT 1000 FOR UPDATE SKIP LOCKED);
    END IF;

    FOR batch IN
        SELECT run_id, array_agg(id) AS items, count(*) FILTER (WHERE kind = 'child') AS children,
            bool_or(kind IN ('signal', 'ask')) AS signalled,
            bool_or(kind NOT IN ('signal', 'ask', 'child')) AS steered
        FROM (SELECT id, run_id, kind FROM durableflows_inboxitem WHERE id = ANY (items) OFFSET 0) due
        GROUP BY run_id
    LOOP
        IF batch.run_id IS NULL THEN
            PERFORM durableflows_deliver_held(id, held_for, held_until)
            FROM durableflows_inboxitem WHERE id = ANY (batch.items);
            handled := handled + cardinality(batch.items);
            CONTINUE;
        END IF;

        PERFORM FROM durableflows_work WHERE run_id = batch.run_id FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND AND EXISTS (SELECT FROM durableflows_work WHERE run_id = batch.run_id);

        ending := NULL;
        IF batch.steered THEN
            FOR item IN
                SELECT kind, name FROM durableflows_inboxitem WHERE id = ANY (batch.items)
                    AND EXISTS (SELECT FROM durableflows_work WHERE run_id = batch.run_id) ORDER BY id
            LOOP
                ending := durableflows_steer(batch.run_id, item.kind, item.name);
                EXIT WHEN ending IS NOT NULL;
            END LOOP;
        END IF;
        IF ending IS NOT NULL THEN
            CONTINUE WHEN durableflows_end(jsonb_build_object(batch.run_id, ending)) = '{}';
            ended := ended || batch.run_id;
        ELSIF batch.signalled OR batch.children > 0 THEN
            UPDATE durableflows_work
            SET children_ended = children_ended + batch.children, woken = woken OR batch.signalled
            WHERE run_id = batch.run_id
            RETURNING state = 'waiting' AND token <> 0 AND (woken OR children_ended >= wake_at_children) AS wakes
            INTO w;
            IF w.wakes THEN
                waking := waking || batch.run_id;
            END IF;
        END IF;

        IF batch.signalled THEN
            UPDATE durableflows_inboxitem SET due_at = NULL WHERE id = ANY (batch.items);
        END IF;
        IF batch.steered OR batch.children > 0 THEN
            -- The || keeps the planner from scanning the whole partial index on these kinds.
            DELETE FROM durableflows_inboxitem WHERE id = ANY (batch.items) AND kind || '' NOT IN ('signal', 'ask');
        END IF;
        handled := handled + cardinality(batch.items);
    END LOOP;

    PERFORM durableflows_wake(waking, quietly => request ? 'quietly');
    RETURN jsonb_build_object('handled', handled, 'ended', ended, 'woken', waking);
END $$;

CREATE OR REPLACE FUNCTION durableflows_fire_timers(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    runs uuid[] := ARRAY(
        SELECT run_id FROM durableflows_work WHERE state = 'waiting' AND due_at <= moment
        ORDER BY due_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    PERFORM durableflows_wake(runs);
    RETURN to_jsonb(cardinality(runs));
END $$;

-- A page of history: from request.from on, or the closed entries among request.positions.
-- `children_ended` comes from the same snapshot, so a run can say how many more endings should wake it.
CREATE OR REPLACE FUNCTION durableflows_history(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    run uuid := request->>'run';
    positions int[] := ARRAY(SELECT jsonb_array_elements(request->'positions')::int);
    page_entries CONSTANT int := 5000;
    page_bytes CONSTANT int := 16 * 1024 * 1024;
BEGIN
    RETURN (
        WITH candidates AS (
            SELECT *, coalesce(sum(octet_length(outcome))
                OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) < page_bytes AS fits
            FROM (
                (SELECT * FROM durableflows_workflowstep
                 WHERE request ? 'from' AND run_id = run AND position >= (request->'from')::int
                 ORDER BY position LIMIT page_entries)
                UNION ALL
                -- One descent for each. = ANY could be planned as a filter over the whole history.
                (SELECT entry.* FROM unnest(positions) asked, LATERAL (
                    SELECT * FROM durableflows_workflowstep WHERE run_id = run AND position = asked OFFSET 0) entry
                 WHERE ended_at IS NOT NULL LIMIT page_entries)) wanted
        )
        SELECT json_build_object(
            'entries', coalesce(json_agg(json_build_array(
                position, kind, name, status, arguments, digest, outcome, heartbeat, attempts, setbacks, child_id,
                date_part('epoch', started_at), date_part('epoch', wake_at), date_part('epoch', ended_at)
            )) FILTER (WHERE fits), '[]'),
            'more', count(*) = page_entries OR coalesce(bool_or(NOT fits), false),
            'children_ended', CASE WHEN request ? 'positions' THEN
                (SELECT children_ended FROM durableflows_work WHERE run_id = run)
                + (SELECT count(*) FROM durableflows_inboxitem WHERE run_id = run AND kind = 'child') END)
        FROM candidates);
END $$;

-- What the owner of a run must know before its next step, delivered or not: {cancel: reason, stop: true}.
CREATE OR REPLACE FUNCTION durableflows_steering(run uuid, cancel_reason text, pause_wanted boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    item record;
BEGIN
    FOR item IN
        SELECT kind, name, due_at FROM durableflows_inboxitem
        WHERE run_id = run AND durableflows_steers(kind)
    LOOP
        CONTINUE WHEN item.due_at > durableflows_now();
        IF item.kind = 'cancel' THEN
            cancel_reason := coalesce(cancel_reason, item.name);
        ELSE
            pause_wanted := true;
        END IF;
    END LOOP;
    RETURN jsonb_build_object('cancel', cancel_reason, 'stop', pause_wanted);
END $$;

-- Gives up a claim: {state: ready | waiting | blocked, ...}. The caller has locked the work row.
CREATE OR REPLACE FUNCTION durableflows_release(run uuid, release jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    wake_at timestamptz := to_timestamp((release->>'wake_at')::float8);
    wake_at_count int := release->>'wake_at_children';
    settled text;
BEGIN
    UPDATE durableflows_work SET
        state = CASE
            WHEN pause_wanted THEN 'paused'
            WHEN release->>'state' = 'blocked' THEN 'blocked'
            WHEN release ? 'keep_place' THEN 'ready'  -- and its concurrency key's slot
            WHEN release->>'state' = 'ready' OR woken OR wake_at <= moment OR children_ended >= wake_at_count
                THEN durableflows_due_state(queue, concurrency_key)
            ELSE 'waiting' END,
        due_at = CASE
            WHEN release ? 'keep_place' THEN due_at
            WHEN release->>'state' = 'ready' OR woken OR children_ended >= wake_at_count THEN moment
            ELSE wake_at END,
        token = CASE WHEN release ? 'unstarted' THEN 0 ELSE -1 END,
        worker_id = NULL, wake_at_children = wake_at_count, pause_wanted = false, woken = false,
        crashes = CASE WHEN release ? 'keep_place' THEN crashes ELSE 0 END,
        blocked_versions = CASE WHEN release->>'state' = 'blocked'
            THEN (coalesce(blocked_versions, '[]') - (release->>'version')) || (release->'version') END
    WHERE run_id = run RETURNING state INTO settled;

    UPDATE durableflows_workflowrun SET
        status = CASE WHEN settled IN ('ready', 'held') THEN 'queued' ELSE settled END,
        reason = CASE WHEN settled IN ('ready', 'held') THEN '' WHEN settled = 'paused' THEN 'Paused.'
            ELSE release->>'reason' END,
        error = release->>'error'
    WHERE id = run;
    IF release ? 'keep_place' THEN
        PERFORM durableflows_hint();
    END IF;
END $$;

-- The parts of a change that most checkpoints do not have.
CREATE OR REPLACE FUNCTION durableflows_record_effects(run uuid, effects jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    part jsonb;
BEGIN
    FOR i IN 0 .. coalesce(jsonb_array_length(effects->'attempts'), 0) - 1 LOOP
        part := effects->'attempts'->i;
        INSERT INTO durableflows_failedattempt (run_id, position, number, error, started_at, ended_at)
        VALUES (run, (part->'position')::int, (part->'number')::int, part->>'error',
            to_timestamp((part->'started_at')::float8), to_timestamp((part->'ended_at')::float8))
        ON CONFLICT DO NOTHING;
    END LOOP;
    FOR i IN 0 .. coalesce(jsonb_array_length(effects->'consumed'), 0) - 1 LOOP
        part := effects->'consumed'->i;
        UPDATE durableflows_inboxitem
        SET position = (part->'position')::int, answer = part->>'answer', error = part->>'error', due_at = NULL
        WHERE id = (part->'item')::bigint;
    END LOOP;
    IF effects ? 'tags' THEN
        -- Replay starts from the tags that the history started with.
        UPDATE durableflows_workflowrun
        SET tags = effects->'tags', options = jsonb_build_object('first_tags', tags) || coalesce(options, '{}')
        WHERE id = run;
    END IF;
    IF effects ? 'subjects' THEN
        UPDATE durableflows_workflowrun SET subjects = effects->'subjects' WHERE id = run;
    END IF;
    IF effects ? 'timeout' THEN
        UPDATE durableflows_workflowrun
        SET options = (options - 'declared_timeout') || jsonb_build_object('timeout', effects->'timeout')
        WHERE id = run;
        PERFORM durableflows_set_timeout(ARRAY[run], 'cancel', due_at, (effects->'timeout')::float8)
        FROM durableflows_work WHERE run_id = run;
    END IF;
    IF effects ? 'cancel' THEN
        PERFORM durableflows_cancel(run, effects->>'cancel');
    END IF;
    IF effects ? 'continuation' THEN
        part := effects->'continuation';
        UPDATE durableflows_workflowrun
        SET input = part->>'input', input_is_plain = false, history_start = (part->'history_start')::int,
            options = options - 'first_tags'
        WHERE id = run;
        UPDATE durableflows_work SET cancel_reason = NULL WHERE run_id = run AND part ? 'cancel_spent';
        PERFORM durableflows_reach_children(ARRAY[run], 'cancel', 'Its parent continued as new.');
    END IF;
END $$;

-- Applies one change to a run if its token still holds; answers null if not.
-- The row lock lasts to the commit, so the run cannot move on between the check and the commit.
CREATE OR REPLACE FUNCTION durableflows_record(change jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    run uuid := change->>'run';
    w record;
    entry jsonb;
    child uuid;
    children uuid[];
BEGIN
    SELECT cancel_reason, pause_wanted, EXISTS (
        SELECT FROM durableflows_inboxitem WHERE run_id = run AND durableflows_steers(kind)
    ) AS steered INTO w
    FROM durableflows_work WHERE run_id = run AND token = (change->'token')::bigint FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    FOR i IN 0 .. jsonb_array_length(change->'entries') - 1 LOOP
        entry := change->'entries'->i;
        child := entry->>'child';
        IF entry ? 'start' THEN
            child := durableflows_start(entry->'start')#>>'{ids,0}';
            children := children || child;
        END IF;
        IF entry ? 'recorded' THEN
            UPDATE durableflows_workflowstep SET
                status = entry->>'status', outcome = entry->>'outcome', heartbeat = entry->>'heartbeat',
                attempts = (entry->'attempts')::int, setbacks = (entry->'setbacks')::int, child_id = child,
                wake_at = to_timestamp((entry->'wake_at')::float8),
                ended_at = to_timestamp((entry->'ended_at')::float8)
            WHERE run_id = run AND position = (entry->'position')::int AND ended_at IS NULL AND child_id IS NULL;
            IF NOT FOUND THEN
                RAISE unique_violation USING CONSTRAINT = 'durableflows_step_position';
            END IF;
        ELSE
            INSERT INTO durableflows_workflowstep (run_id, position, kind, name, status, arguments, digest,
                outcome, heartbeat, attempts, setbacks, child_id, started_at, wake_at, ended_at)
            VALUES (run, (entry->'position')::int, entry->>'kind', entry->>'name', entry->>'status',
                entry->>'arguments', entry->>'digest', entry->>'outcome', entry->>'heartbeat',
                (entry->'attempts')::int, (entry->'setbacks')::int, child,
                to_timestamp((entry->'started_at')::float8), to_timestamp((entry->'wake_at')::float8),
                to_timestamp((entry->'ended_at')::float8));
        END IF;
        IF entry ? 'child' THEN
            PERFORM durableflows_watch(jsonb_build_object('run', child));
        END IF;
    END LOOP;

    IF change ? 'effects' THEN
        PERFORM durableflows_record_effects(run, change->'effects');
    END IF;
    IF change ? 'release' THEN
        PERFORM durableflows_release(run, change->'release');
    END IF;
    IF w.steered OR w.pause_wanted OR w.cancel_reason IS NOT NULL OR children IS NOT NULL THEN
        RETURN durableflows_steering(run, w.cancel_reason, w.pause_wanted)
            || jsonb_build_object('children', children);
    END IF;
    RETURN '{}';
END $$;

-- The last statement of an atomic step. Its error takes the step's own writes down with it.
CREATE OR REPLACE FUNCTION durableflows_checkpoint(change jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    answer jsonb := durableflows_record(change);
BEGIN
    IF answer IS NULL THEN
        RAISE 'Run % has moved on from this worker.', change->>'run' USING ERRCODE = 'DF001';
    END IF;
    RETURN answer;
END $$;

-- Takes the fence, and sends the steering as a notice: the caller reads only the result of its COMMIT.
CREATE OR REPLACE FUNCTION durableflows_fence_and_steer(run uuid, token bigint) RETURNS uuid LANGUAGE plpgsql AS $$
BEGIN
    RAISE INFO USING ERRCODE = 'DF005',
        MESSAGE = durableflows_checkpoint(jsonb_build_object('run', run, 'token', token, 'entries', '[]'::jsonb));
    RETURN run;
END $$;

-- durableflows_checkpoint() for the usual change, one step that succeeded at once, in half the time.
-- Each setting costs time on every call, so it has only the two that keep its plan on the indexes.
CREATE OR REPLACE PROCEDURE durableflows_checkpoint_success(
    run uuid, claim_token bigint, place int, step_kind text, step_name text, given text, given_digest text,
    result text, began float8, ended float8
) LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO durableflows_workflowstep
        (run_id, position, kind, name, status, arguments, digest, outcome, attempts, started_at, ended_at)
    VALUES (
        coalesce((
            SELECT run_id FROM durableflows_work
            WHERE run_id = run AND token = claim_token AND cancel_reason IS NULL AND NOT pause_wanted
                AND NOT EXISTS (SELECT FROM durableflows_inboxitem WHERE run_id = run AND durableflows_steers(kind))
            FOR NO KEY UPDATE
        ), durableflows_fence_and_steer(run, claim_token)),
        place, step_kind, step_name, 'succeeded', given, given_digest, result, 1,
        to_timestamp(began), to_timestamp(ended));
END $$;

-- A run that looked for signals, found none and then ends must look again if one has come since, or may be
-- on its way. True if so: the run is then released, and the change is not to be written.
CREATE OR REPLACE FUNCTION durableflows_must_look_again(run uuid, change jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM durableflows_work WHERE run_id = run AND token = (change->'token')::bigint FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM FROM durableflows_work WHERE run_id = run FOR UPDATE SKIP LOCKED;  -- keeps senders out from here on
    IF NOT FOUND THEN
        PERFORM durableflows_release(run, jsonb_build_object(
            'state', 'waiting', 'reason', 'Waiting for a transaction that is sending it something.',
            'wake_at', date_part('epoch', durableflows_now()) + 1));
    ELSIF json_array_length(durableflows_unread(
        (change->'unless_sent') || jsonb_build_object('run', run, 'limit', 1))) > 0
    THEN
        PERFORM durableflows_release(run, '{"state": "ready"}');
    ELSE
        RETURN false;
    END IF;
    RETURN true;
END $$;

-- A group commit. Answers each change in order, and lists the runs that ended.
CREATE OR REPLACE FUNCTION durableflows_write(changes jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    change jsonb;
    answer jsonb;
    answers jsonb[] := '{}';
    endings jsonb;
    owned uuid[];
BEGIN
    FOR i IN 0 .. jsonb_array_length(changes) - 1 LOOP
        change := changes->i;
        IF (CASE WHEN change ? 'unless_sent' THEN durableflows_must_look_again((change->>'run')::uuid, change) END) THEN
            answer := '{}';
        ELSIF change->'entries' <> '[]' OR change ? 'effects' OR NOT change ? 'ending' THEN
            answer := durableflows_record(change);
        ELSE
            answer := '{}';
        END IF;
        answers := array_append(answers, answer);
    END LOOP;

    -- Endings are fenced here, all in one statement.
    IF changes @? '$[*].ending' THEN
        SELECT jsonb_object_agg(w.run_id, c->'ending'), array_agg(w.run_id) INTO endings, owned
        FROM jsonb_array_elements(changes) c, LATERAL (
            SELECT run_id FROM durableflows_work
            WHERE run_id = (c->>'run')::uuid AND token = (c->'token')::bigint FOR NO KEY UPDATE) w
        WHERE c ? 'ending';
    END IF;
    RETURN jsonb_build_object('answers', answers, 'owned', coalesce(owned, '{}'),
        'ended', CASE WHEN endings IS NULL THEN '{}' ELSE durableflows_end(endings) END);
END $$;

-- Gives an ended run a work row again, for a retry.
CREATE OR REPLACE FUNCTION durableflows_reopen(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    WITH reopened AS (
        UPDATE durableflows_workflowrun
        SET status = 'queued', error = NULL, failed_position = NULL, ended_at = NULL, revision = revision + 1
        WHERE id = (request->>'run')::uuid RETURNING id, workflow, queue, priority, concurrency_key
    )
    INSERT INTO durableflows_work (run_id, workflow, queue, priority, concurrency_key, state, due_at, token, announce)
    SELECT *, durableflows_due_state(queue, concurrency_key), durableflows_now(), -1, true FROM reopened;
    PERFORM durableflows_set_timeout(ARRAY[id], 'cancel', durableflows_now(), (options->'timeout')::float8)
    FROM durableflows_workflowrun WHERE id = (request->>'run')::uuid AND options ? 'timeout';
    RETURN NULL;
END $$;

-- A lane is the ready runs of one queue, workflow and priority. Each is found, with its oldest run, by one
-- index descent, so runs that a worker cannot take cost it nothing, however many they are.
CREATE OR REPLACE FUNCTION durableflows_lanes()
RETURNS TABLE (queue text, workflow text, priority smallint, due_at timestamptz) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE lane AS (
        (SELECT queue, workflow, priority, due_at FROM durableflows_work WHERE state = 'ready'
         ORDER BY queue, workflow, priority, due_at LIMIT 1)
        UNION ALL
        SELECT following.* FROM lane, LATERAL (
            SELECT queue, workflow, priority, due_at FROM durableflows_work w
            WHERE state = 'ready' AND (w.queue, w.workflow, w.priority) > (lane.queue, lane.workflow, lane.priority)
            ORDER BY queue, workflow, priority, due_at LIMIT 1) following
    )
    SELECT * FROM lane
$$;

-- What is due.
CREATE OR REPLACE FUNCTION durableflows_survey(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    lanes json;
    timer_at timestamptz;
    inbox_at timestamptz;
    admissions boolean;
    paused_queues text[] := ARRAY(SELECT name FROM durableflows_queue WHERE paused);
BEGIN
    SELECT coalesce(json_agg(json_build_array(queue, workflow, priority, date_part('epoch', due_at))), '[]'),
        (SELECT due_at FROM durableflows_work WHERE state = 'waiting' AND due_at IS NOT NULL ORDER BY due_at LIMIT 1),
        (SELECT due_at FROM durableflows_inboxitem WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1),
        (SELECT id FROM durableflows_admission ORDER BY id LIMIT 1) IS NOT NULL
    INTO lanes, timer_at, inbox_at, admissions
    FROM durableflows_lanes() lane WHERE lane.queue <> ALL (paused_queues);

    RETURN json_build_object(
        'lanes', lanes, 'timer_at', date_part('epoch', timer_at), 'inbox_at', date_part('epoch', inbox_at),
        'admissions', admissions, 'messages', durableflows_needs_relay(), 'paused', paused_queues,
        'now', date_part('epoch', durableflows_now()), 'cost', date_part('epoch', clock_timestamp() - began));
END $$;

-- Makes a worker the owner of runs whose work rows are locked, and answers with what it needs to run them.
CREATE OR REPLACE FUNCTION durableflows_take(worker uuid, runs uuid[], unstarted uuid[]) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    claim_token bigint := pg_current_xact_id()::text;  -- never repeats, even after a retry's new row
    claims json;
BEGIN
    WITH owned AS (
        UPDATE durableflows_work SET state = 'running', worker_id = worker, token = claim_token, woken = false
        WHERE run_id = ANY (runs) RETURNING run_id, cancel_reason, due_at
    ), shown AS (
        UPDATE durableflows_workflowrun
        SET status = 'running', holds_key = holds_key AND (options ? 'debounced') IS NOT TRUE WHERE id = ANY (runs)
        RETURNING id, workflow, key, queue, priority, input, input_is_plain, options, context, tags,
            parent_id, history_start, revision, forked_from_id, created_at
    )
    SELECT json_build_object('token', claim_token, 'now', date_part('epoch', durableflows_now()),
        'order', runs,
        'work', (SELECT json_object_agg(run_id, json_build_array(
            date_part('epoch', due_at),
            CASE WHEN cancel_reason IS NOT NULL OR EXISTS (
                SELECT FROM durableflows_inboxitem i
                WHERE i.run_id = owned.run_id AND durableflows_steers(kind) OFFSET 0
            ) THEN durableflows_steering(run_id, cancel_reason, false) END)) FROM owned),
        'runs', json_object_agg(id, json_build_array(
            workflow, key, queue, priority, input, input_is_plain, options, context, tags, parent_id,
            history_start, revision, id = ANY (unstarted) AND forked_from_id IS NULL))),
        count(CASE WHEN key IS NOT NULL AND id = ANY (unstarted) THEN durableflows_adopt_signals(id, key)::text END)
    INTO claims FROM shown;
    RETURN claims;
END $$;

-- Claims up to request.limit runs from request.lanes, by priority and then by age.
-- With request.queue, all lanes are of that queue and its limits apply. Null: the lease is gone.
CREATE OR REPLACE FUNCTION durableflows_claim(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    worker uuid := request->>'worker';
    wanted int := request->'limit';
    runs uuid[];
    unstarted uuid[];
BEGIN
    IF request ? 'queue' THEN
        wanted := least(wanted, durableflows_queue_room(request));
    END IF;

    SELECT array_agg(run_id), coalesce(array_agg(run_id) FILTER (WHERE token = 0), '{}') INTO runs, unstarted
    FROM (
        SELECT head.run_id, head.token FROM jsonb_array_elements(request->'lanes') lane, LATERAL (
            SELECT run_id, token, priority, due_at FROM durableflows_work
            WHERE state = 'ready' AND queue = lane->>0 AND workflow = lane->>1 AND priority = (lane->2)::smallint
                AND due_at >= to_timestamp((lane->3)::float8)
            ORDER BY due_at LIMIT wanted FOR NO KEY UPDATE SKIP LOCKED) head
        WHERE NOT EXISTS (SELECT FROM durableflows_queue WHERE name = lane->>0 AND paused OFFSET 0)
        ORDER BY head.priority DESC, head.due_at LIMIT wanted) picked;
    IF runs IS NULL THEN
        RETURN '{"order": []}';  -- with no row locked, its commit waits for no flush
    END IF;

    -- Held to the commit, so that a rescue cannot remove the lease and miss these runs.
    PERFORM FROM durableflows_worker WHERE id = worker FOR KEY SHARE;
    IF NOT FOUND AND worker IS NOT NULL THEN
        RETURN NULL;
    END IF;
    IF request ? 'rate' THEN
        PERFORM durableflows_spend_rate(request, cardinality(runs));
    END IF;
    RETURN durableflows_take(worker, runs, unstarted);
END $$;

-- For a worker with free threads: one commit from a start or a signal to its run's claim, and then a survey.
-- Among several lanes, or on one of request.limited_queues, the choice is left to the worker.
CREATE OR REPLACE FUNCTION durableflows_claim_at_once(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    delivered jsonb := '{"ended": [], "woken": []}';
    lanes jsonb;
    claims json := '{"order": []}';
BEGIN
    IF EXISTS (SELECT FROM durableflows_inboxitem WHERE due_at <= moment) THEN
        delivered := durableflows_deliver('{"quietly": true}');
    END IF;
    SELECT jsonb_agg(jsonb_build_array(queue, workflow, priority, date_part('epoch', due_at) - 0.001)) INTO lanes
    FROM durableflows_worker worker, durableflows_lanes() lane
    WHERE worker.id = (request->>'worker')::uuid AND queue <> ''
        AND durableflows_serves(worker.workflows, worker.queues, workflow, queue);
    IF jsonb_array_length(lanes) = 1 AND NOT request->'limited_queues' ? (lanes#>>'{0,0}') THEN
        claims := durableflows_claim(request || jsonb_build_object('lanes', lanes));
    END IF;
    IF ((claims->'order')::jsonb @> (delivered->'woken')) IS NOT TRUE THEN
        PERFORM durableflows_hint();  -- some are left for others
    END IF;
    RETURN json_build_array(delivered->'ended', claims, CASE
        WHEN (request->'must_survey')::boolean OR json_array_length(claims->'order') = 0
        THEN durableflows_survey('{}') END);
END $$;

CREATE OR REPLACE FUNCTION durableflows_suspects(worker durableflows_worker) RETURNS SETOF uuid
LANGUAGE sql AS $$
    SELECT run_id FROM durableflows_work
    WHERE state = 'suspect' AND durableflows_serves(worker.workflows, worker.queues, workflow, queue)
    LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
$$;

-- For a process that runs one suspect and nothing else. A suspect has kept its place under every limit.
CREATE OR REPLACE FUNCTION durableflows_claim_suspect(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    worker durableflows_worker;
    runs uuid[];
BEGIN
    SELECT * INTO worker FROM durableflows_worker WHERE id = (request->>'worker')::uuid FOR KEY SHARE;
    runs := ARRAY(SELECT durableflows_suspects(worker));
    RETURN CASE WHEN runs = '{}' THEN '{"order": []}' ELSE durableflows_take(worker.id, runs, '{}') END;
END $$;

-- Tries again the blocked runs that this worker's code has not blocked yet.
CREATE OR REPLACE FUNCTION durableflows_unblock(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    runs uuid[] := ARRAY(
        SELECT run_id FROM durableflows_work
        WHERE state = 'blocked' AND workflow = ANY (ARRAY(SELECT jsonb_array_elements_text(request->'workflows')))
            AND durableflows_serves(request->'workflows', request->'queues', workflow, queue)
            AND NOT coalesce(blocked_versions ? (request->>'version'), false)
        LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    UPDATE durableflows_work SET crashes = 0 WHERE run_id = ANY (runs);
    PERFORM durableflows_wake(runs);
    RETURN to_jsonb(cardinality(runs));
END $$;

-- The instant up to which a rate limit counts as spent. An idle queue saves up one run or 50 ms of them.
CREATE OR REPLACE FUNCTION durableflows_rate_spent_until(request jsonb) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT greatest((SELECT spent_until FROM durableflows_queuerate WHERE queue = request->>'queue'),
                    durableflows_now() - interval '50 milliseconds')
$$;

-- How many more runs a limited queue may start. Two claimers that skip each other's rows would both
-- pass a limit of one, so they take turns, and count in a statement that begins after the lock.
CREATE OR REPLACE FUNCTION durableflows_queue_room(request jsonb) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    room float8 := 1000000;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('durableflows.queue'), hashtext(request->>'queue'));
    IF request ? 'concurrency' THEN
        SELECT (request->'concurrency')::int
            - (SELECT count(*) FROM durableflows_work WHERE worker_id IS NOT NULL AND queue = request->>'queue')
            - (SELECT count(*) FROM durableflows_work WHERE state = 'suspect' AND queue || '' = request->>'queue')
        INTO room;
    END IF;
    IF request ? 'rate' THEN
        room := least(room, ceil((request->'rate')::float8
            * date_part('epoch', -(durableflows_rate_spent_until(request) - durableflows_now()))));
    END IF;
    RETURN greatest(room, 0);
END $$;

CREATE OR REPLACE FUNCTION durableflows_spend_rate(request jsonb, runs int) RETURNS void LANGUAGE sql AS $$
    INSERT INTO durableflows_queuerate (queue, spent_until)
    VALUES (request->>'queue',
            durableflows_rate_spent_until(request) + make_interval(secs => runs / (request->'rate')::float8))
    ON CONFLICT (queue) DO UPDATE SET spent_until = excluded.spent_until
$$;

-- The note commits with the change that it tells of, so whoever reads it also sees the free slot.
CREATE OR REPLACE FUNCTION durableflows_note_admission() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed durableflows_work := coalesce(NEW, OLD);
BEGIN
    INSERT INTO durableflows_admission (queue, concurrency_key) VALUES (changed.queue, changed.concurrency_key);
    RETURN NULL;
END $$;

-- The next run of a key whose runs go strictly in turn, if it is waiting to be admitted.
CREATE OR REPLACE FUNCTION durableflows_next_in_turn(run_key text, past bigint) RETURNS uuid
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT CASE WHEN state = 'held' THEN run_id END FROM durableflows_work
            WHERE concurrency_key = run_key AND turn > past ORDER BY turn LIMIT 1);
END $$;

-- Turns only grow, so an ending can admit its successor with no lock on the key and no further round trip.
-- Where it finds none, one may be about to commit, and the note covers that.
CREATE OR REPLACE FUNCTION durableflows_pass_turn() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    -- A running run was first in line, so the dead rows before it, which an old snapshot keeps, need no walk.
    successor uuid := durableflows_next_in_turn(
        OLD.concurrency_key, CASE WHEN OLD.state = 'running' THEN OLD.turn ELSE 0 END);
BEGIN
    PERFORM FROM durableflows_work WHERE run_id = successor AND state || '' = 'held' FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE durableflows_work SET state = 'ready', due_at = durableflows_now() WHERE run_id = successor;
    ELSE
        INSERT INTO durableflows_admission (queue, concurrency_key) VALUES (OLD.queue, OLD.concurrency_key);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER durableflows_key_arrived AFTER INSERT ON durableflows_work FOR EACH ROW
    WHEN (NEW.state = 'held' AND NEW.announce) EXECUTE FUNCTION durableflows_note_admission();
CREATE OR REPLACE TRIGGER durableflows_key_moved AFTER UPDATE OF state ON durableflows_work FOR EACH ROW
    WHEN (NEW.concurrency_key IS NOT NULL AND NEW.state <> 'ready' AND (NEW.turn IS NULL OR NEW.state = 'held'))
    EXECUTE FUNCTION durableflows_note_admission();
CREATE OR REPLACE TRIGGER durableflows_key_left AFTER DELETE ON durableflows_work FOR EACH ROW
    WHEN (OLD.concurrency_key IS NOT NULL AND OLD.turn IS NULL) EXECUTE FUNCTION durableflows_note_admission();
CREATE OR REPLACE TRIGGER durableflows_turn_over AFTER DELETE ON durableflows_work FOR EACH ROW
    WHEN (OLD.turn IS NOT NULL) EXECUTE FUNCTION durableflows_pass_turn();

-- The held runs of one key that its limit lets go now.
CREATE OR REPLACE FUNCTION durableflows_admissible(key_queue text, run_key text, per_key int) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    -- With no limit, only this many of a key's runs stand in line at once: keys take turns.
    fair_share CONSTANT int := 16;
    head record;
    room int;
BEGIN
    SELECT priority INTO head FROM durableflows_work
    WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NULL AND state = 'held'
    ORDER BY priority DESC, due_at LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT least(per_key - count(*), fair_share - count(*) FILTER (WHERE state = 'ready' AND priority >= head.priority))
    INTO room FROM unnest(ARRAY['ready', 'running', 'suspect']) in_slot, LATERAL (
        -- One descent for each state. IN could be planned as a filter over all of the key's held runs.
        SELECT state, priority FROM durableflows_work
        WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NULL AND state = in_slot OFFSET 0) admitted;

    RETURN ARRAY(
        SELECT run_id FROM durableflows_work
        WHERE queue = key_queue AND concurrency_key = run_key AND turn IS NULL AND state = 'held'
        ORDER BY priority DESC, due_at LIMIT greatest(room, 0));
END $$;

-- Moves held runs to the back of their queue. `per_key` maps queues to their concurrency_per_key.
-- Answers with a number that is 0 if it admitted nothing and calling again would not help.
CREATE OR REPLACE FUNCTION durableflows_admit(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    page CONSTANT int := 2000;
    noted record;
    chosen uuid[];
    locked uuid[];
    admitted int := 0;
    notes_read int := 0;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('durableflows.admit'), 0);
    FOR noted IN
        WITH notes AS (
            DELETE FROM durableflows_admission
            WHERE id = ANY (ARRAY(SELECT id FROM durableflows_admission ORDER BY id LIMIT page)) RETURNING *)
        SELECT queue, concurrency_key, count(*) AS notes FROM notes GROUP BY 1, 2 ORDER BY min(id)
    LOOP
        notes_read := notes_read + noted.notes;
        chosen := durableflows_admissible(noted.queue, noted.concurrency_key, (request->'per_key'->noted.queue)::int)
            || array_remove(ARRAY[durableflows_next_in_turn(noted.concurrency_key, 0)], NULL);
        CONTINUE WHEN coalesce(cardinality(chosen), 0) = 0;
        locked := ARRAY(
            SELECT run_id FROM durableflows_work WHERE run_id = ANY (chosen) AND state || '' = 'held'
            FOR NO KEY UPDATE SKIP LOCKED);
        UPDATE durableflows_work
        SET state = 'ready', due_at = durableflows_now() + array_position(chosen, run_id) * interval '1 microsecond'
        WHERE run_id = ANY (locked);
        admitted := admitted + cardinality(locked);
        IF cardinality(locked) < cardinality(chosen) THEN
            INSERT INTO durableflows_admission (queue, concurrency_key) VALUES (noted.queue, noted.concurrency_key);
        END IF;
    END LOOP;
    IF admitted > 0 THEN
        PERFORM durableflows_hint();
    END IF;
    RETURN to_jsonb(admitted + (notes_read = page)::int);
END $$;

-- Leases run on the server's real clock, never on a worker's.

CREATE OR REPLACE FUNCTION durableflows_enlist(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    INSERT INTO durableflows_worker (id, host, pid, threads, queues, workflows, version, started_at, expires_at)
    VALUES ((request->>'id')::uuid, request->>'host', (request->'pid')::int, (request->'threads')::int,
        request->'queues', request->'workflows', request->>'version', clock_timestamp(),
        clock_timestamp() + make_interval(secs => (request->'lease')::float8))
    ON CONFLICT (id) DO NOTHING RETURNING to_jsonb(id)
$$;

CREATE OR REPLACE FUNCTION durableflows_renew(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    UPDATE durableflows_worker
    SET expires_at = clock_timestamp() + make_interval(secs => (request->'lease')::float8),
        stopping = request ? 'stopping'
    WHERE request->'workers' ? id::text;
    SELECT NULL::jsonb
$$;

-- For a supervisor: the workers that may need a rescue, and whether a suspect waits for it.
CREATE OR REPLACE FUNCTION durableflows_look_around(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_build_object(
        'lapsed', ARRAY(SELECT id FROM durableflows_worker WHERE expires_at < clock_timestamp()),
        'neighbours', ARRAY(SELECT id FROM durableflows_worker WHERE host = request->>'host'),
        'suspects', EXISTS (
            SELECT FROM durableflows_work
            WHERE state = 'suspect' AND durableflows_serves(request->'workflows', request->'queues', workflow, queue)));
END $$;

-- A frozen process keeps its transaction's locks, and cancelling its query frees none of them.
-- request.pids narrows it to those connections. Behind a pooler, an atomic step's tag has its pid after a #.
-- Only the role that logged in may see and end its backends, not one that it has assumed.
-- Ending a commit that waits for a standby would show it to others before it is durable there.
CREATE OR REPLACE FUNCTION durableflows_end_transactions(request jsonb) RETURNS jsonb LANGUAGE sql
SET role = 'none' AS $$
    SELECT to_jsonb(count(pg_terminate_backend(pid))) FROM pg_stat_activity
    WHERE starts_with(application_name, request->>'tag') AND xact_start IS NOT NULL
        AND coalesce(request->'pids' ?| ARRAY[pid::text, split_part(application_name, '#', 2)], true)
        AND wait_event IS DISTINCT FROM 'SyncRep'
        AND usename = session_user AND pid <> pg_backend_pid()
$$;

-- Those of request.pids that are running a query, or were within the last request.within seconds.
-- A pooler makes its pids up, so there any query that has run for that long could be theirs.
CREATE OR REPLACE FUNCTION durableflows_working_backends(request jsonb) RETURNS jsonb LANGUAGE sql
SET role = 'none' AS $$
    SELECT coalesce(jsonb_agg(asked), '[]')
    FROM jsonb_array_elements(request->'pids') asked,
        LATERAL (SELECT now() - make_interval(secs => (request->'within')::float8)) earlier (moment)
    WHERE EXISTS (
        SELECT FROM pg_stat_activity WHERE usename = session_user AND datname = current_database() AND CASE
            WHEN (request->'direct')::boolean
                THEN pid = asked::int AND (starts_with(state, 'idle') AND state_change < moment) IS NOT TRUE
            ELSE state = 'disabled' OR state = 'active' AND query_start < moment END)
$$;

-- Frees a run whose process died under it. One crash says little, since many runs share a process.
-- After two with no progress between them it runs alone, and three more there block it.
CREATE OR REPLACE FUNCTION durableflows_count_crash(run uuid, version text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    reached int := (
        SELECT position + (ended_at IS NOT NULL)::int FROM durableflows_workflowstep
        WHERE run_id = run ORDER BY position DESC LIMIT 1);
    in_a_row int;
BEGIN
    SELECT CASE WHEN crash_position IS NOT DISTINCT FROM reached THEN crashes + 1 ELSE 1 END INTO in_a_row
    FROM durableflows_work WHERE run_id = run;
    IF in_a_row >= 5 THEN
        PERFORM durableflows_release(run, jsonb_build_object('state', 'blocked', 'version', version, 'reason',
            'Its process died three times while running nothing else. Mend the step, then resume the run.'));
        RETURN 'blocked';
    END IF;
    PERFORM durableflows_release(run, '{"state": "ready", "keep_place": true}');
    UPDATE durableflows_work
    SET crashes = in_a_row, crash_position = reached,
        state = CASE WHEN in_a_row >= 2 AND state <> 'paused' THEN 'suspect' ELSE state END
    WHERE run_id = run;
    RETURN 'freed';
END $$;

-- Frees the runs of request.worker, except those that request.keep maps to their current token.
-- request.remove also removes the worker, once it owns nothing; request.lapsed, only if its lease is over.
CREATE OR REPLACE FUNCTION durableflows_free(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    worker durableflows_worker;
    run uuid;
    freed int := 0;
    blocked uuid[] := '{}';
BEGIN
    SELECT * INTO worker FROM durableflows_worker WHERE id = (request->>'worker')::uuid;
    IF NOT FOUND OR request ? 'lapsed' AND worker.expires_at >= clock_timestamp() THEN
        RETURN jsonb_build_object('freed', 0, 'blocked', blocked, 'done', true);
    END IF;
    IF request ? 'remove' THEN
        PERFORM durableflows_end_transactions(jsonb_build_object('tag', 'durableflows ' || worker.id));
        PERFORM FROM durableflows_worker WHERE id = worker.id FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN jsonb_build_object('freed', 0, 'blocked', blocked, 'done', false);
        END IF;
    END IF;

    FOR run IN
        SELECT run_id FROM durableflows_work
        WHERE worker_id = worker.id AND request->'keep'->(run_id::text) IS DISTINCT FROM to_jsonb(token)
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        freed := freed + 1;
        IF NOT request ? 'crashed' OR worker.stopping THEN
            PERFORM durableflows_release(run, '{"state": "ready", "keep_place": true}');
        ELSIF durableflows_count_crash(run, worker.version) = 'blocked' THEN
            blocked := blocked || run;
        END IF;
    END LOOP;

    DELETE FROM durableflows_worker WHERE id = worker.id AND request ? 'remove'
        AND NOT EXISTS (SELECT FROM durableflows_work WHERE worker_id = worker.id);
    RETURN jsonb_build_object('freed', freed, 'blocked', blocked, 'done', FOUND);
END $$;

CREATE OR REPLACE FUNCTION durableflows_set_abandoned(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    UPDATE durableflows_worker SET abandoned_runs = request->'runs' WHERE id = (request->>'worker')::uuid
    RETURNING NULL::jsonb
$$;

CREATE OR REPLACE FUNCTION durableflows_has_abandoned(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT to_jsonb(EXISTS (SELECT FROM durableflows_worker WHERE abandoned_runs ? (request->>'run')))
$$;

-- For --burst: whether any worker is running something that could make more work due.
CREATE OR REPLACE FUNCTION durableflows_is_busy(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT to_jsonb(EXISTS (
        SELECT FROM durableflows_work
        WHERE (worker_id IS NOT NULL) AND durableflows_serves(request->'workflows', request->'queues', workflow, queue)
    ) OR EXISTS (
        SELECT FROM durableflows_work
        WHERE state = 'suspect' AND durableflows_serves(request->'workflows', request->'queues', workflow, queue)))
$$;

-- The functions for triggers and other languages. They work whatever the caller's search_path is.

CREATE OR REPLACE FUNCTION durableflows_require(holds boolean, message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT holds THEN
        RAISE invalid_parameter_value USING MESSAGE = message;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION enqueue_workflow(
    workflow text, args jsonb DEFAULT NULL, key text DEFAULT NULL, queue text DEFAULT NULL,
    priority int DEFAULT 0, run_after timestamptz DEFAULT NULL, timeout interval DEFAULT NULL,
    tags jsonb DEFAULT NULL, concurrency_key text DEFAULT NULL, if_exists text DEFAULT NULL
) RETURNS uuid LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    answer jsonb;
BEGIN
    args := coalesce(nullif(args, 'null'), '{}');
    PERFORM
        durableflows_require(coalesce(length(btrim(workflow)), 0) BETWEEN 1 AND 255,
            'workflow must be a name of 1 to 255 characters.'),
        durableflows_require(jsonb_typeof(args) IN ('object', 'array'),
            'args must be a JSON object (keyword arguments) or array (positional ones).'),
        durableflows_require(length(key) BETWEEN 1 AND 255, 'key must have 1 to 255 characters.'),
        durableflows_require(length(queue) BETWEEN 1 AND 100, 'queue must have 1 to 100 characters.'),
        durableflows_require(length(concurrency_key) BETWEEN 1 AND 255,
            'concurrency_key must have 1 to 255 characters.'),
        durableflows_require(priority BETWEEN -100 AND 100, 'priority must be from -100 to 100.'),
        durableflows_require(isfinite(run_after) AND run_after < '9000-01-01', 'run_after must be before the year 9000.'),
        durableflows_require(timeout > '0' AND timeout <= '1000 years',
            'timeout must be longer than zero and at most 1,000 years.'),
        durableflows_require(CASE WHEN jsonb_typeof(tags) <> 'object' THEN false ELSE (
                SELECT count(*) <= 32 AND bool_and(jsonb_typeof(value) = 'string'
                    AND length(name) BETWEEN 1 AND 255 AND length(value#>>'{}') BETWEEN 1 AND 255)
                FROM jsonb_each(tags) AS tag (name, value)) END,
            'tags must be a JSON object of at most 32 strings, each of 1 to 255 characters.'),
        durableflows_require(if_exists IS NULL OR key IS NOT NULL, 'if_exists needs a key.'),
        durableflows_require(if_exists IN ('reuse', 'reuse_open'), 'if_exists must be ''reuse'' or ''reuse_open''.');

    answer := durableflows_start(
        jsonb_strip_nulls(jsonb_build_object(
            'workflow', btrim(workflow), 'key', key, 'queue', coalesce(queue, ''), 'priority', priority,
            'at', date_part('epoch', run_after), 'timeout', date_part('epoch', timeout), 'tags', tags,
            'options', CASE WHEN timeout IS NULL THEN jsonb_build_object('declared_timeout', true) END,
            'concurrency_key', concurrency_key, 'if_exists', if_exists, 'plain', true))
        || jsonb_build_object('inputs', jsonb_build_array(jsonb_build_array(args::text)),
                              'plain_forms', jsonb_build_array(args)));
    IF answer ? 'conflict' THEN
        RAISE USING ERRCODE = 'DF002', MESSAGE = answer->>'conflict';
    END IF;
    RETURN answer#>>'{ids,0}';
END $$;

-- False if `dedupe` has been seen before.
CREATE OR REPLACE FUNCTION signal_workflow(
    run text, name text, payload jsonb DEFAULT NULL, dedupe text DEFAULT NULL, hold interval DEFAULT NULL
) RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    outcome text;
BEGIN
    PERFORM
        durableflows_require(coalesce(length(run), 0) BETWEEN 1 AND 255, 'run must be a key or a run id.'),
        durableflows_require(coalesce(length(name), 0) BETWEEN 1 AND 255, 'name must have 1 to 255 characters.'),
        durableflows_require(length(dedupe) BETWEEN 1 AND 255, 'dedupe must have 1 to 255 characters.'),
        durableflows_require(hold > '0' AND hold <= '1000 years', 'hold must be longer than zero and at most 1,000 years.');

    outcome := durableflows_send(jsonb_strip_nulls(jsonb_build_object(
        'to', run, 'kind', 'signal', 'name', name, 'payload', coalesce(payload, 'null')::text, 'plain', true,
        'dedupe', dedupe, 'hold', date_part('epoch', hold))))->>'outcome';
    IF outcome = 'missing' THEN
        RAISE 'No run has the key or id %. To keep the signal until it starts, pass hold.', quote_literal(run)
            USING ERRCODE = 'DF003';
    ELSIF outcome = 'ended' THEN
        RAISE 'Run % has ended, so it takes no more signals.', quote_literal(run) USING ERRCODE = 'DF004';
    END IF;
    RETURN outcome <> 'duplicate';
END $$;

CREATE OR REPLACE FUNCTION signal_workflow(
    run uuid, name text, payload jsonb DEFAULT NULL, dedupe text DEFAULT NULL
) RETURNS boolean LANGUAGE sql SET search_path FROM CURRENT AS $$
    SELECT signal_workflow(run::text, name, payload, dedupe)
$$;

-- Numbers messages, and the turns of their deliveries.
CREATE SEQUENCE IF NOT EXISTS durableflows_outbox_sequence OWNED BY durableflows_outboxmessage.sequence;

-- Runs in the publisher's transaction, and takes no lock.
CREATE OR REPLACE FUNCTION durableflows_publish(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    message uuid := durableflows_new_id((date_part('epoch', moment) * 1e6)::bigint);
BEGIN
    INSERT INTO durableflows_outboxmessage (
        id, topic, key, payload, state, sequence, context, subjects, subscriptions, run_id, position, created_at)
    VALUES (message, request->>'topic', request->>'key', request->>'payload', 'pending',
        nextval('durableflows_outbox_sequence'), request->>'context', request->'subjects',
        request->'subscriptions', (request->>'run')::uuid, (request->'position')::int, moment);
    RETURN to_jsonb(message);
END $$;

-- The order of inserts is not that of commits, so a keyed message is numbered again as its COMMIT begins.
-- A lock for each key would do too, but would make publishers wait and deadlock, and fill the lock table.
CREATE OR REPLACE FUNCTION durableflows_number_at_commit() RETURNS trigger LANGUAGE plpgsql
SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF NEW.sequence <> (SELECT last_value FROM durableflows_outbox_sequence) THEN
        UPDATE durableflows_outboxmessage SET sequence = nextval('durableflows_outbox_sequence') WHERE id = NEW.id;
    END IF;
    RETURN NULL;
END $$;

DROP TRIGGER IF EXISTS durableflows_commit_order ON durableflows_outboxmessage;
CREATE CONSTRAINT TRIGGER durableflows_commit_order AFTER INSERT ON durableflows_outboxmessage
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.key IS NOT NULL)
    EXECUTE FUNCTION durableflows_number_at_commit();

DROP TRIGGER IF EXISTS durableflows_hint ON durableflows_outboxmessage;
CREATE CONSTRAINT TRIGGER durableflows_hint AFTER INSERT ON durableflows_outboxmessage
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION durableflows_hint_at_commit();

-- The head of the line churns however many relayed messages are kept behind it.
ALTER TABLE durableflows_outboxmessage SET (
    autovacuum_vacuum_scale_factor = 0.01, vacuum_index_cleanup = on, vacuum_truncate = false);

CREATE OR REPLACE FUNCTION durableflows_needs_relay() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT sequence FROM durableflows_outboxmessage WHERE state = 'pending' AND relayed_at IS NULL
            ORDER BY sequence LIMIT 1) IS NOT NULL
        OR (SELECT min(caught_up_to) FROM durableflows_outboxsubscription WHERE caught_up_to IS NOT NULL) IS NOT NULL;
END $$;

-- In a pattern, * stands for any text. The topics of durableflows itself match only patterns that name it.
CREATE OR REPLACE FUNCTION durableflows_topic_matches(topic text, pattern text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT topic LIKE replace(replace(replace(replace(pattern, '!', '!!'), '%', '!%'), '_', '!_'), '*', '%') ESCAPE '!'
        AND (starts_with(pattern, 'durableflows.') OR NOT starts_with(topic, 'durableflows.'))
$$;

-- Records that these [handler, pattern, queue] are in someone's code, and forgets those that nobody has
-- known for a minute. The caller holds the relay's lock.
CREATE OR REPLACE FUNCTION durableflows_subscribe(known jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO durableflows_outboxsubscription (handler, pattern, queue, seen_at, caught_up_to)
    SELECT s->>0, s->>1, s->>2, clock_timestamp(), 0 FROM unnest(known) s
    WHERE NOT EXISTS (
        SELECT FROM durableflows_outboxsubscription
        WHERE handler = s->>0 AND pattern = s->>1 AND queue = s->>2
            AND seen_at > clock_timestamp() - interval '10 seconds' OFFSET 0)
    ON CONFLICT (handler, pattern, queue) DO UPDATE SET seen_at = excluded.seen_at;
    DELETE FROM durableflows_outboxsubscription WHERE seen_at < clock_timestamp() - interval '1 minute';
END $$;

-- Offers a page of the unhandled messages to new subscriptions.
CREATE OR REPLACE FUNCTION durableflows_catch_up() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    page CONSTANT int := 2000;
    since bigint := (SELECT min(caught_up_to) FROM durableflows_outboxsubscription WHERE caught_up_to IS NOT NULL);
    patterns text[] := ARRAY(SELECT pattern FROM durableflows_outboxsubscription WHERE caught_up_to IS NOT NULL);
    matching uuid[];
    reached bigint;
BEGIN
    SELECT CASE WHEN count(*) = page THEN max(sequence) END,
        array_agg(id) FILTER (WHERE EXISTS (SELECT FROM unnest(patterns) p WHERE durableflows_topic_matches(topic, p)))
    INTO reached, matching
    FROM (SELECT id, topic, sequence FROM durableflows_outboxmessage
          WHERE state = 'unhandled' AND relayed_at IS NULL AND sequence > since ORDER BY sequence LIMIT page) offered;
    UPDATE durableflows_outboxmessage SET state = 'pending' WHERE id = ANY (matching);
    UPDATE durableflows_outboxsubscription SET caught_up_to = reached WHERE caught_up_to IS NOT NULL;
END $$;

-- Starts the deliveries of messages, in their order. Turns are drawn here, under the relay's lock, so they
-- only ever grow. It writes the runs itself: a durableflows_start() for each would cost more than running them.
CREATE OR REPLACE FUNCTION durableflows_start_deliveries(messages uuid[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    first_microsecond bigint := date_part('epoch', moment) * 1e6;
    -- Newest first: a handler that has moved to another queue gets its messages there.
    subscribed durableflows_outboxsubscription[] := ARRAY(
        SELECT s FROM durableflows_outboxsubscription s ORDER BY id DESC);
BEGIN
    WITH message AS MATERIALIZED (
        SELECT place, m.* FROM unnest(messages) WITH ORDINALITY AS given (wanted, place), LATERAL (
            SELECT id, topic, key, payload, context, subjects, created_at FROM durableflows_outboxmessage
            WHERE id = wanted OFFSET 0) m
    ), target AS MATERIALIZED (
        SELECT topic, handler, (array_agg(queue))[1] AS queue
        FROM (SELECT DISTINCT topic FROM message) topics, unnest(subscribed)
        WHERE durableflows_topic_matches(topic, pattern) GROUP BY topic, handler
    ), delivery AS MATERIALIZED (
        SELECT *, durableflows_new_id(first_microsecond + ordinal) AS run, handler || ' ' || key AS turn_key,
            CASE WHEN key IS NOT NULL THEN nextval('durableflows_outbox_sequence') END AS turn
        FROM (SELECT *, row_number() OVER (ORDER BY place) AS ordinal FROM message JOIN target USING (topic)) matched
    ), created AS (
        INSERT INTO durableflows_workflowrun (
            id, workflow, kind, status, queue, concurrency_key, input, subjects, options, context, created_at)
        SELECT run, handler, 'delivery', 'queued', queue, turn_key,
            format('[["%s",%s,%s,%s,%s],{}]', id, to_json(topic), coalesce(to_json(key), 'null'), payload,
                to_json(date_part('epoch', created_at))),
            subjects, jsonb_build_object('message', id), context, moment
        FROM delivery
    ), queued AS (
        INSERT INTO durableflows_work (run_id, workflow, queue, priority, concurrency_key, turn, state, due_at)
        SELECT run, handler, queue, 0, turn_key, turn, durableflows_due_state(queue, turn_key),
            moment + (ordinal - 1) * interval '1 microsecond'
        FROM delivery
    ), noted AS (
        INSERT INTO durableflows_admission (queue, concurrency_key)
        SELECT queue, turn_key FROM delivery WHERE turn_key IS NOT NULL GROUP BY 1, 2 ORDER BY min(ordinal)
    ), started AS MATERIALIZED (
        SELECT jsonb_object_agg(id, runs) AS runs FROM (SELECT id, jsonb_agg(run) AS runs FROM delivery GROUP BY id) d
    )
    UPDATE durableflows_outboxmessage SET (state, relayed_at, delivery_ids, subscriptions) = (
        SELECT CASE WHEN own IS NULL THEN 'unhandled' ELSE 'relayed' END, CASE WHEN own IS NOT NULL THEN moment END,
            own, NULL::jsonb
        FROM (SELECT (SELECT runs FROM started)->(id::text) OFFSET 0) found (own))
    WHERE id = ANY (messages);
    PERFORM durableflows_hint();
END $$;

-- Turns pending messages into deliveries, one worker at a time. It keeps no cursor, so a message that
-- commits late is not passed over. Answers with a number that is 0 if there was nothing to do.
CREATE OR REPLACE FUNCTION durableflows_relay(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    batch uuid[];
    known jsonb[];
    batch_bytes CONSTANT int := 8 * 1024 * 1024;
BEGIN
    IF (request->'wait')::boolean THEN
        PERFORM pg_advisory_xact_lock(hashtext('durableflows.relay'), 0);
    ELSIF NOT pg_try_advisory_xact_lock(hashtext('durableflows.relay'), 0) THEN
        RETURN '0';
    END IF;

    -- A publisher may run newer code than every worker, so the handlers that it knew count too.
    WITH line AS (
        SELECT id, subscriptions, sum(octet_length(payload)) OVER (ORDER BY sequence) - octet_length(payload) AS ahead
        FROM durableflows_outboxmessage WHERE state = 'pending' AND relayed_at IS NULL ORDER BY sequence LIMIT 1000)
    SELECT ARRAY(SELECT id FROM line WHERE ahead < batch_bytes), ARRAY(
        SELECT jsonb_array_elements(subscriptions) FROM line
        UNION SELECT jsonb_array_elements(request->'subscriptions'))
    INTO batch, known;
    PERFORM durableflows_subscribe(known);

    -- Older messages that now have a handler must get their turns first.
    IF EXISTS (SELECT FROM durableflows_outboxsubscription WHERE caught_up_to IS NOT NULL) THEN
        PERFORM durableflows_catch_up();
        RETURN '1';
    END IF;

    IF batch <> '{}' THEN
        PERFORM durableflows_start_deliveries(batch);
    END IF;
    RETURN to_jsonb(cardinality(batch));
END $$;

-- A delivery that is gone was pruned, and so had ended. A message stays while its publisher is open.
CREATE OR REPLACE FUNCTION durableflows_prune_messages(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := to_timestamp((request->'before')::float8);
    doomed uuid[] := ARRAY(
        SELECT id FROM durableflows_outboxmessage m
        WHERE relayed_at < cutoff
            AND NOT EXISTS (SELECT FROM durableflows_work WHERE run_id = m.run_id OFFSET 0)
            AND NOT EXISTS (
                SELECT FROM durableflows_workflowrun
                WHERE id = ANY (ARRAY(SELECT jsonb_array_elements_text(m.delivery_ids)::uuid))
                    AND coalesce(ended_at >= cutoff, true) OFFSET 0)
        ORDER BY relayed_at LIMIT (request->'limit')::int FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM durableflows_outboxmessage WHERE id = ANY (doomed);
    RETURN to_jsonb(cardinality(doomed));
END $$;

-- A process fires the declared schedules in request.declared, and the others whose workflow is in
-- request.workflows. Each call is one statement, so a frozen worker holds no schedule's lock.

CREATE OR REPLACE FUNCTION durableflows_next_tick(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_build_object('now', date_part('epoch', durableflows_now()), 'due_at', date_part('epoch', least(
        (SELECT min(due_at) FROM (
            SELECT due_at FROM durableflows_schedule WHERE declared AND request->'declared' ? name OFFSET 0) own),
        (SELECT min(head.due_at) FROM jsonb_array_elements_text(request->'workflows') known (workflow), LATERAL (
            SELECT due_at FROM durableflows_schedule s
            WHERE s.workflow = known.workflow AND NOT declared AND due_at IS NOT NULL
            ORDER BY due_at LIMIT 1) head))));
END $$;

-- Sets due schedules aside for request.hold seconds, and answers with [id, revision] pairs.
CREATE OR REPLACE FUNCTION durableflows_claim_schedules(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    due_by timestamptz := to_timestamp((request->'due_by')::float8);
    held_until timestamptz := durableflows_now() + make_interval(secs => (request->'hold')::float8);
    due bigint[] := ARRAY(
        SELECT id FROM durableflows_schedule WHERE declared AND request->'declared' ? name AND due_at <= due_by
        FOR NO KEY UPDATE SKIP LOCKED
    ) || ARRAY(
        SELECT head.id FROM jsonb_array_elements_text(request->'workflows') known (workflow), LATERAL (
            SELECT id FROM durableflows_schedule s
            WHERE s.workflow = known.workflow AND NOT declared AND due_at <= due_by
            ORDER BY due_at LIMIT (request->'limit')::int FOR NO KEY UPDATE SKIP LOCKED) head);
    answer jsonb;
BEGIN
    WITH claimed AS (
        UPDATE durableflows_schedule SET due_at = held_until, revision = revision + 1
        WHERE id = ANY (due) RETURNING id, revision
    )
    SELECT coalesce(jsonb_agg(jsonb_build_array(id, revision)), '[]') INTO answer FROM claimed;
    RETURN answer;
END $$;

-- Makes each of request.starts, and answers with what durableflows_start() said to each.
CREATE OR REPLACE FUNCTION durableflows_start_each(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_agg(durableflows_start(one)), '[]')
            FROM jsonb_array_elements(request->'starts') one);
END $$;

-- Each of request.firings is {id, revision, starts, next_at, due_at, error}. A schedule's runs commit
-- with its step to the next tick, and only if nothing has claimed or changed it since.
CREATE OR REPLACE FUNCTION durableflows_fire(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    firing jsonb;
    schedule record;
    is_busy boolean;
    runs uuid[];
    started int := 0;
BEGIN
    FOR firing IN SELECT jsonb_array_elements(request->'firings') LOOP
        SELECT id, name, overlap, last_run_id INTO schedule FROM durableflows_schedule
        WHERE id = (firing->'id')::bigint AND revision = (firing->'revision')::bigint
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;

        runs := '{}';
        is_busy := EXISTS (SELECT FROM durableflows_work WHERE run_id = schedule.last_run_id);
        IF firing->'starts' <> '[]' AND NOT (is_busy AND schedule.overlap = 'skip') THEN
            runs := ARRAY(
                SELECT (answer#>>'{ids,0}')::uuid FROM jsonb_array_elements(durableflows_start_each(firing)) answer
                WHERE answer->'created' = 'true');
        END IF;
        IF is_busy AND schedule.overlap = 'cancel' AND runs <> '{}' THEN
            PERFORM durableflows_send(jsonb_build_object('to', schedule.last_run_id, 'kind', 'cancel',
                'name', format('Schedule %s started its next run.', schedule.name)));
        END IF;

        UPDATE durableflows_schedule
        SET next_at = to_timestamp((firing->>'next_at')::float8), due_at = to_timestamp((firing->>'due_at')::float8),
            error = firing->>'error', revision = revision + 1,
            last_run_id = coalesce(runs[cardinality(runs)], last_run_id),
            last_at = CASE WHEN runs = '{}' THEN last_at ELSE durableflows_now() END
        WHERE id = schedule.id;
        started := started + cardinality(runs);
    END LOOP;
    RETURN to_jsonb(started);
END $$;

-- What only pruning asks for. Few rows are in these, so they cost other work next to nothing.
CREATE INDEX IF NOT EXISTS durableflows_run_forks ON durableflows_workflowrun (forked_from_id)
    WHERE forked_from_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS durableflows_run_continued ON durableflows_workflowrun (id) WHERE history_start > 0;

-- The next page of runs that ended before request.before. A child is left out: it goes with its parent.
CREATE OR REPLACE FUNCTION durableflows_expired_runs(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    since timestamptz := coalesce(request->>'after', '-infinity');
    cutoff timestamptz := to_timestamp((request->'before')::float8);
    most int := request->'limit';
BEGIN
    RETURN (
        SELECT jsonb_build_object('after', max(ended_at),
                                  'runs', coalesce(jsonb_agg(id) FILTER (WHERE NOT has_parent), '[]'))
        FROM (SELECT id, ended_at,
                  EXISTS (SELECT FROM durableflows_workflowrun p WHERE p.id = r.parent_id OFFSET 0) AS has_parent
              FROM durableflows_workflowrun r
              WHERE ended_at > since AND ended_at < cutoff
              ORDER BY ended_at FETCH FIRST (most) ROWS WITH TIES) page);
END $$;

-- A run and its descendants. A detached child that is open or ended lately has a life of its own.
CREATE OR REPLACE FUNCTION durableflows_family(root uuid, cutoff timestamptz)
RETURNS TABLE (run uuid, is_expired boolean, is_independent boolean) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE family (run, is_expired, is_independent) AS (
        SELECT root, true, false
        UNION ALL
        SELECT child.id, child.is_expired, child.detached AND NOT child.is_expired
        FROM family, LATERAL (
            SELECT id, detached, coalesce(ended_at < cutoff, false) AS is_expired FROM durableflows_workflowrun
            WHERE parent_id = family.run OFFSET 0) child
        WHERE family.is_expired
    )
    SELECT * FROM family
$$;

-- Locks those of request.runs that nothing needs, until they come to about request.rows rows.
-- Answers with how many it has looked at, and the number of runs in each locked family.
CREATE OR REPLACE FUNCTION durableflows_lock_prunable(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := to_timestamp((request->'before')::float8);
    root uuid;
    members uuid[];
    independent uuid[];
    all_expired boolean;
    sizes jsonb := '{}';
    seen int := 0;
    weight int := 0;
BEGIN
    FOR root IN SELECT jsonb_array_elements_text(request->'runs') LOOP
        EXIT WHEN weight >= (request->'rows')::int;
        seen := seen + 1;
        PERFORM FROM durableflows_workflowrun WHERE id = root AND coalesce(ended_at < cutoff, false)
        FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;

        SELECT array_agg(run) FILTER (WHERE is_expired), array_agg(run) FILTER (WHERE is_independent),
            bool_and(is_expired OR is_independent)
        INTO members, independent, all_expired FROM durableflows_family(root, cutoff);
        -- A fork's history names the children of its original, and a watcher's names the run that it waited for.
        CONTINUE WHEN NOT all_expired
            OR EXISTS (SELECT FROM durableflows_workflowrun WHERE forked_from_id = ANY (members))
            OR EXISTS (
                SELECT FROM durableflows_workflowstep s
                WHERE s.child_id = ANY (members) AND s.kind = 'child' AND s.name = 'watch' AND (
                    SELECT s.position >= history_start AND coalesce(ended_at >= cutoff, true)
                    FROM durableflows_workflowrun WHERE id = s.run_id));

        IF independent IS NOT NULL THEN
            UPDATE durableflows_workflowrun SET parent_id = NULL WHERE id = ANY (independent);
        END IF;
        sizes := sizes || jsonb_build_object(root, cardinality(members));
        weight := weight + cardinality(members)
            + (SELECT count(*) FROM durableflows_workflowstep WHERE run_id = ANY (members));
    END LOOP;
    RETURN jsonb_build_object('seen', seen, 'sizes', sizes);
END $$;

-- Deletes a batch of one run's entries from before its last continuation, after position `since`.
-- Returns the last position deleted, or null if there was none.
CREATE OR REPLACE FUNCTION durableflows_trim_history(run uuid, since int, below int, cutoff timestamptz, most int)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    forked_at timestamptz := (SELECT max(created_at) FROM durableflows_workflowrun WHERE forked_from_id = run);
    positions int[];
    children uuid[];
BEGIN
    WITH trimmed AS (
        DELETE FROM durableflows_workflowstep WHERE id = ANY (ARRAY(
            SELECT id FROM durableflows_workflowstep
            WHERE run_id = run AND position > since AND position < below AND coalesce(ended_at, started_at) < cutoff
                AND (child_id IS NULL OR status <> 'waiting' AND coalesce(started_at > forked_at, true))
            ORDER BY position LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING position, child_id
    )
    SELECT array_agg(position), array_agg(child_id) FILTER (WHERE child_id IS NOT NULL)
    INTO positions, children FROM trimmed;
    IF positions IS NULL THEN
        RETURN NULL;
    END IF;

    DELETE FROM durableflows_failedattempt WHERE run_id = run AND position = ANY (positions);
    -- No history leads to these children now, so they are pruned as runs of their own.
    UPDATE durableflows_workflowrun SET parent_id = NULL
    WHERE id = ANY (children) AND parent_id IS NOT DISTINCT FROM run;
    -- A signal with a dedupe id must go on refusing its duplicates, so it only loses its payload.
    DELETE FROM durableflows_inboxitem
    WHERE run_id = run AND kind IN ('signal', 'ask') AND position = ANY (positions) AND dedupe IS NULL;
    UPDATE durableflows_inboxitem SET payload = NULL
    WHERE run_id = run AND kind IN ('signal', 'ask') AND position = ANY (positions);
    RETURN (SELECT max(position) FROM unnest(positions) trimmed (position));
END $$;

-- One batch of trimming, from the cursor request.after. Answers with the next cursor, or null at the end.
CREATE OR REPLACE FUNCTION durableflows_trim_histories(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := to_timestamp((request->'before')::float8);
    from_run uuid := coalesce(request#>>'{after,run}', '00000000-0000-0000-0000-000000000000');
    room int := request->'rows';
    continued record;
    since int;
    reached int;
BEGIN
    FOR continued IN
        SELECT id, history_start FROM durableflows_workflowrun WHERE history_start > 0 AND id >= from_run ORDER BY id
    LOOP
        since := CASE WHEN continued.id = from_run THEN (request#>'{after,position}')::int ELSE -1 END;
        LOOP
            IF room <= 0 THEN
                RETURN jsonb_build_object('run', continued.id, 'position', since);
            END IF;
            reached := durableflows_trim_history(continued.id, since, continued.history_start, cutoff, 100);
            room := room - CASE WHEN reached IS NULL THEN 5 ELSE 100 END;
            EXIT WHEN reached IS NULL;
            since := reached;
        END LOOP;
    END LOOP;
    RETURN NULL;
END $$;

-- Searching and counting for people. None of it reads more of a table as the table grows.

-- Tags in lower case, with their values listed once more under the empty name.
CREATE OR REPLACE FUNCTION durableflows_tag_terms(tags text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_set(lower(tags)::jsonb, '{""}', jsonb_path_query_array(lower(tags)::jsonb, '$.*'))
$$;

CREATE INDEX IF NOT EXISTS durableflows_run_tag_search ON durableflows_workflowrun
    USING gin (durableflows_tag_terms(tags::text) jsonb_path_ops) WHERE tags IS NOT NULL;

-- An id's last byte is random, so it deals runs into 256 fair shares. This holds every share of
-- the failed runs, and 16 of the succeeded ones.
CREATE INDEX IF NOT EXISTS durableflows_run_sample ON durableflows_workflowrun
    (status, get_byte(uuid_send(id), 15), ended_at) INCLUDE (id)
    WHERE status = 'failed' OR (status = 'succeeded' AND get_byte(uuid_send(id), 15) < 16);

-- When the runs of the first `shares` shares ended.
CREATE OR REPLACE FUNCTION durableflows_sample(wanted text, shares int, since timestamptz, until timestamptz)
RETURNS SETOF timestamptz LANGUAGE sql STABLE AS $$
    SELECT ended_at FROM generate_series(0, shares - 1) share, LATERAL (
        SELECT ended_at FROM durableflows_workflowrun
        WHERE (status = 'failed' OR (status = 'succeeded' AND get_byte(uuid_send(id), 15) < 16))
            AND status = wanted AND get_byte(uuid_send(id), 15) = share AND ended_at >= since AND ended_at < until
        OFFSET 0) sampled
$$;

-- Endings per bucket, from as many shares as fit the budget of rows. With all 256 they are exact.
CREATE OR REPLACE FUNCTION durableflows_throughput(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    until timestamptz := durableflows_now();
    seconds float8 := request->'window';
    since timestamptz := until - make_interval(secs => seconds);
    budget int := request->'budget';
    failed_share int := (SELECT count(*) FROM durableflows_sample('failed', 1, since, until));
    first_share timestamptz[] := ARRAY(SELECT durableflows_sample('succeeded', 1, since, until));
    succeeded_share int := cardinality(first_share);
    failed_shares int := least(256, greatest(1, budget / greatest(failed_share, 1)));
    succeeded_shares int := least(16, greatest(1, budget / greatest(succeeded_share, 1)));
    recent bigint;
    succeeded timestamptz[];
BEGIN
    IF (failed_share + succeeded_share) * 256 <= budget THEN
        SELECT count(*), array_agg(ended_at) FILTER (WHERE status = 'succeeded') INTO recent, succeeded FROM (
            SELECT status, ended_at FROM durableflows_workflowrun WHERE ended_at >= since AND ended_at < until
            ORDER BY ended_at LIMIT 4 * budget) ended;
    END IF;
    IF recent < 4 * budget THEN
        succeeded_shares := 256;
    ELSIF succeeded_shares = 1 THEN
        succeeded := first_share;
    ELSE
        succeeded := ARRAY(SELECT durableflows_sample('succeeded', succeeded_shares, since, until));
    END IF;

    RETURN jsonb_build_object(
        'since', date_part('epoch', since),
        'shares', jsonb_build_object('succeeded', succeeded_shares, 'failed', failed_shares),
        'counts', ARRAY(
            SELECT jsonb_build_array(status, bucket, count(*))
            FROM (
                SELECT status, floor(date_part('epoch', ended_at - since) * (request->'buckets')::int / seconds)::int
                FROM (SELECT 'succeeded', unnest(succeeded)
                      UNION ALL SELECT 'failed', durableflows_sample('failed', failed_shares, since, until)
                ) endings (status, ended_at)) placed (status, bucket)
            GROUP BY status, bucket));
END $$;

-- The open runs that are not asleep. Each count stops at request.cap.
CREATE OR REPLACE FUNCTION durableflows_backlog(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := durableflows_now();
    cap int := request->'cap';
    queues text[] := ARRAY(
        WITH RECURSIVE used AS (
            (SELECT queue FROM durableflows_workflowrun ORDER BY queue LIMIT 1)
            UNION ALL
            SELECT (SELECT queue FROM durableflows_workflowrun r WHERE r.queue > used.queue ORDER BY queue LIMIT 1)
            FROM used WHERE used.queue IS NOT NULL)
        SELECT queue FROM used WHERE queue IS NOT NULL);
BEGIN
    RETURN jsonb_build_object(
        'now', date_part('epoch', moment),
        'queues', queues,
        'due', ARRAY(
            SELECT jsonb_build_array(queue, workflow, runs, date_part('epoch', due_at))
            FROM durableflows_lanes() lane, LATERAL (
                SELECT count(*) FROM (
                    SELECT FROM durableflows_work w
                    WHERE state = 'ready'
                        AND (w.queue, w.workflow, w.priority) = (lane.queue, lane.workflow, lane.priority)
                    ORDER BY due_at LIMIT cap) ready) counted (runs)),
        -- Timers stay asleep past their time while no worker runs.
        'overdue', ARRAY(
            SELECT jsonb_build_array(queue, workflow, count(*), date_part('epoch', min(due_at))) FROM (
                SELECT queue, workflow, due_at FROM durableflows_work WHERE state = 'waiting' AND due_at <= moment
                ORDER BY due_at LIMIT cap) late GROUP BY queue, workflow),
        'held', ARRAY(
            SELECT jsonb_build_array(name, count(*) FILTER (WHERE state = 'held'), count(*))
            FROM unnest(queues) name, LATERAL (
                (SELECT state FROM durableflows_work
                 WHERE queue = name COLLATE "C" AND concurrency_key IS NOT NULL AND turn IS NULL LIMIT cap)
                UNION ALL
                (SELECT state FROM durableflows_work
                 WHERE queue = name COLLATE "C" AND turn IS NOT NULL LIMIT cap)) keyed
            GROUP BY name),
        'running', (
            SELECT coalesce(jsonb_object_agg(queue, runs), '{}') FROM (
                SELECT queue, count(*) FROM durableflows_work WHERE worker_id IS NOT NULL GROUP BY queue
            ) counted (queue, runs)),
        'blocked', ARRAY(
            SELECT jsonb_build_object('workflow', troubled.workflow, 'runs', runs, 'run', id, 'kind', kind,
                'reason', reason)
            FROM (
                SELECT workflow, count(*), (array_agg(run_id))[1] FROM (
                    SELECT workflow, run_id FROM durableflows_work WHERE state = 'blocked'
                    ORDER BY state, workflow LIMIT cap) blocked GROUP BY workflow
            ) troubled (workflow, runs, example),
            LATERAL (SELECT id, kind, reason FROM durableflows_workflowrun WHERE id = example OFFSET 0) run));
END $$;

-- What keeps vacuum from removing dead rows. Another role's session shows its age, but not its start.
CREATE OR REPLACE FUNCTION durableflows_snapshot_holders(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(holder ORDER BY transactions DESC), '[]') FROM (
        SELECT 'session' AS kind, pid::text AS name, concat_ws(', ', usename, nullif(application_name, ''), state) AS about,
            greatest(age(backend_xmin), age(backend_xid)) AS transactions,
            date_part('epoch', clock_timestamp() - xact_start) AS seconds
        FROM pg_stat_activity
        WHERE coalesce(datname = current_database(), true) AND pid <> pg_backend_pid()
            AND backend_type IS DISTINCT FROM 'autovacuum worker' AND coalesce(query, '') !~* '^vacuum'
            AND usename IS NOT NULL
        UNION ALL
        SELECT 'prepared transaction', gid, owner::text, age(transaction), date_part('epoch', clock_timestamp() - prepared)
        FROM pg_prepared_xacts WHERE database = current_database()
        UNION ALL
        SELECT 'replication slot', slot_name::text, slot_type, age(xmin), NULL FROM pg_replication_slots
    ) holder
    WHERE transactions > 0 AND CASE WHEN seconds IS NULL THEN transactions >= (request->'transactions')::int
                                    ELSE seconds >= (request->'seconds')::float8 END
$$;

-- The first page of history of each [run, from] in the request, for as many as fit in one answer.
CREATE OR REPLACE FUNCTION durableflows_first_pages(request jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    answer_bytes CONSTANT int := 4 * 1024 * 1024;
    page json;
    pages json[] := '{}';
    size bigint := 0;
BEGIN
    FOR i IN 0 .. jsonb_array_length(request) - 1 LOOP
        page := durableflows_history(jsonb_build_object('run', request->i->0, 'from', request->i->1));
        pages := array_append(pages, page);
        size := size + octet_length(page::text);
        EXIT WHEN size >= answer_bytes;
    END LOOP;
    RETURN to_json(pages);
END $$;

-- A plan cached while a table was empty would scan it when it is full. Every statement here has an
-- index meant for it, so the entry points leave the planner no other choice.
DO $$
DECLARE
    entry_point regprocedure;
BEGIN
    FOR entry_point IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = quote_ident(current_schema())::regnamespace AND starts_with(proname, 'durableflows_')
            AND oidvectortypes(proargtypes) = 'jsonb'
            AND proname NOT IN ('durableflows_record', 'durableflows_end', 'durableflows_watch')
    LOOP
        EXECUTE format(
            'ALTER ROUTINE %s SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off '
            'SET jit = off SET plan_cache_mode = force_generic_plan', entry_point);
    END LOOP;
END $$;
