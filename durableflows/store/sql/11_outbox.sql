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
