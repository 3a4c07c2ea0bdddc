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

-- Starts a message's deliveries. Their turn is drawn here, under the relay's lock, so it only ever grows.
CREATE OR REPLACE FUNCTION durableflows_relay_one(message uuid, subscriptions durableflows_outboxsubscription[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    m durableflows_outboxmessage;
    target record;
    request jsonb;
    deliveries jsonb;
BEGIN
    SELECT * INTO m FROM durableflows_outboxmessage WHERE id = message FOR NO KEY UPDATE;
    FOR target IN
        SELECT handler, (array_agg(queue))[1] AS queue FROM unnest(subscriptions)
        WHERE durableflows_topic_matches(m.topic, pattern) GROUP BY handler
    LOOP
        request := jsonb_build_object(
            'workflow', target.handler, 'kind', 'delivery', 'queue', target.queue, 'context', m.context,
            'options', jsonb_build_object('message', m.id),
            'inputs', jsonb_build_array(jsonb_build_array(format('[["%s",%s,%s,%s,%s],{}]',
                m.id, to_json(m.topic), coalesce(to_json(m.key), 'null'), m.payload,
                to_json(date_part('epoch', m.created_at))))
                || CASE WHEN m.subjects IS NULL THEN '[]' ELSE jsonb_build_array(m.subjects) END));
        IF m.key IS NOT NULL THEN
            request := request || jsonb_build_object(
                'concurrency_key', target.handler || ' ' || m.key, 'turn', nextval('durableflows_outbox_sequence'));
        END IF;
        deliveries := coalesce(deliveries, '[]') || (durableflows_start(request)->'ids');
    END LOOP;
    UPDATE durableflows_outboxmessage
    SET state = CASE WHEN deliveries IS NULL THEN 'unhandled' ELSE 'relayed' END, delivery_ids = deliveries,
        relayed_at = CASE WHEN deliveries IS NOT NULL THEN durableflows_now() END, subscriptions = NULL
    WHERE id = message;
END $$;

-- Turns pending messages into deliveries, one worker at a time. It keeps no cursor, so a message that
-- commits late is not passed over. Answers with a number that is 0 if there was nothing to do.
CREATE OR REPLACE FUNCTION durableflows_relay(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    batch uuid[];
    known jsonb[];
    subscribed durableflows_outboxsubscription[];
    deadline timestamptz;
    relayed int := 0;
BEGIN
    IF (request->'wait')::boolean THEN
        PERFORM pg_advisory_xact_lock(hashtext('durableflows.relay'), 0);
    ELSIF NOT pg_try_advisory_xact_lock(hashtext('durableflows.relay'), 0) THEN
        RETURN '0';
    END IF;

    -- A publisher may run newer code than every worker, so the handlers that it knew count too.
    WITH line AS (
        SELECT id, subscriptions FROM durableflows_outboxmessage WHERE state = 'pending' AND relayed_at IS NULL
        ORDER BY sequence LIMIT 250)
    SELECT ARRAY(SELECT id FROM line), ARRAY(
        SELECT jsonb_array_elements(subscriptions) FROM line
        UNION SELECT jsonb_array_elements(request->'subscriptions'))
    INTO batch, known;
    PERFORM durableflows_subscribe(known);

    -- Older messages that now have a handler must get their turns first.
    IF EXISTS (SELECT FROM durableflows_outboxsubscription WHERE caught_up_to IS NOT NULL) THEN
        PERFORM durableflows_catch_up();
        RETURN '1';
    END IF;

    -- Newest first: a handler that has moved to another queue gets its messages there.
    subscribed := ARRAY(SELECT s FROM durableflows_outboxsubscription s ORDER BY id DESC);
    deadline := clock_timestamp() + interval '100 milliseconds';
    WHILE relayed < cardinality(batch) AND clock_timestamp() < deadline LOOP
        relayed := relayed + 1;
        PERFORM durableflows_relay_one(batch[relayed], subscribed);
    END LOOP;
    RETURN to_jsonb(relayed);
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
