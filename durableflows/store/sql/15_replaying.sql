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
