-- Finds the portable edition, and refuses one that cannot move.
IF NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
    RAISE 'only a superuser can move a database to the C edition' USING ERRCODE = 'insufficient_privilege';
END IF;

SELECT proowner INTO installer FROM pg_proc WHERE oid = to_regprocedure('idempotency.portable_version()');
IF NOT FOUND THEN
    RAISE 'this database does not have the portable edition of idempotency'
        USING ERRCODE = 'object_not_in_prerequisite_state';
ELSIF EXISTS (SELECT FROM pg_extension WHERE extname = 'idempotency') THEN
    RAISE 'the portable edition belongs to an extension of pg_tle'
        USING ERRCODE = 'object_not_in_prerequisite_state',
              HINT = 'Run the script that "./run portable --from-c" prints first.';
ELSIF strpos(pg_get_functiondef(to_regprocedure('idempotency.portable_version()')), '''@version@''') = 0 THEN
    RAISE 'the portable edition in this database is not version @version@'
        USING ERRCODE = 'object_not_in_prerequisite_state',
              HINT = 'Run the script that "./run portable" prints first, or use the scripts of that version.';
ELSIF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
    IF EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = 'idempotency.key_store'::regclass) THEN
        RAISE 'the C edition cannot use a key table that is managed by Citus'
            USING ERRCODE = 'feature_not_supported';
    END IF;
END IF;
api_schema := (SELECT nspname FROM pg_namespace JOIN pg_type ON typnamespace = pg_namespace.oid
               WHERE typname = 'idem_result' AND typowner = installer ORDER BY pg_type.oid LIMIT 1);

-- This waits for the transactions that have a key.
LOCK idempotency.key_store, idempotency.keys;

-- The table and the view will be a superuser's, and so would code that hangs on them. A plain index
-- runs none.
WITH relations (oid) AS (VALUES ('idempotency.key_store'::regclass), ('idempotency.keys'))
SELECT string_agg(pg_describe_object(classid, objid, 0), ', ') INTO intruder
FROM (SELECT tableoid, oid FROM pg_trigger WHERE tgrelid IN (TABLE relations)
        AND (tgrelid <> 'idempotency.key_store'::regclass OR tgname NOT IN ('before_commit', 'before_loader_commit'))
      UNION ALL SELECT tableoid, oid FROM pg_rewrite
                WHERE ev_class IN (TABLE relations)
                  AND (ev_class, rulename) <> ('idempotency.keys'::regclass, '_RETURN')
      UNION ALL SELECT tableoid, oid FROM pg_policy WHERE polrelid IN (TABLE relations)
      UNION ALL SELECT tableoid, oid FROM pg_attrdef WHERE adrelid IN (TABLE relations)
      UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE conrelid IN (TABLE relations) AND contype = 'c'
      UNION ALL SELECT tableoid, oid FROM pg_statistic_ext
                WHERE stxrelid IN (TABLE relations) AND stxexprs IS NOT NULL
      UNION ALL SELECT 'pg_class'::regclass, indexrelid FROM pg_index
                WHERE indrelid IN (TABLE relations) AND (indexprs IS NOT NULL OR indpred IS NOT NULL)
      UNION ALL SELECT 'pg_class'::regclass, attrelid FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
                WHERE attrelid IN (TABLE relations) AND typnamespace <> 'pg_catalog'::regnamespace)
     AS additions (classid, objid);
IF intruder IS NOT NULL THEN
    RAISE 'the key table or its view has additions that would run as a superuser'
        USING ERRCODE = 'object_not_in_prerequisite_state', DETAIL = concat('They are: ', intruder, '.'),
              HINT = 'Drop them, and have a superuser create them again after the move.';
END IF;
