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
