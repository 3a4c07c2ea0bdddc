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
