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
