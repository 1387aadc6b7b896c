"""The statements with which a PostgreSQL server rids its files of old rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ...formats.postgres.cluster import usual_schema
from ...formats.sqlite.tables import sql_name

# The remedy, as psql runs it on any version from 9.5. It changes no setting.
IN_DATABASE = """\
SELECT datname FROM pg_database WHERE oid = {database} \\gset
\\connect :"datname"
BEGIN; -- ANALYZE alone would keep the samples of an emptied table
DELETE FROM pg_catalog.pg_statistic;
DO $$ DECLARE part name; BEGIN
  FOR part IN SELECT attname FROM pg_attribute WHERE attname IN ('stxdmcv', 'stxdexpr')
      AND attrelid = to_regclass('pg_catalog.pg_statistic_ext_data') LOOP
    EXECUTE format('UPDATE pg_catalog.pg_statistic_ext_data SET %I = NULL', part);
  END LOOP; END $$;
ANALYZE;
COMMIT;
DO $$ BEGIN -- VACUUM FULL copies every row that an older snapshot may still see
  FOR try IN 1..50 LOOP
    PERFORM pg_stat_clear_snapshot(), pg_sleep(0.1) WHERE try > 1;
    PERFORM FROM (SELECT unnest(ARRAY[backend_xid, backend_xmin]) FROM pg_stat_activity
      WHERE pid <> pg_backend_pid() UNION ALL SELECT transaction FROM pg_prepared_xacts UNION ALL
      SELECT unnest(ARRAY[xmin, catalog_xmin]) FROM pg_replication_slots) held(id) WHERE age(id) > 0;
    IF NOT FOUND THEN RETURN; END IF;
  END LOOP;
  RAISE 'an older snapshot is open: end that transaction, or advance that slot, and run this again';
END $$;
{rewrites}VACUUM FULL pg_catalog.pg_statistic;
SELECT coalesce(to_regclass('pg_catalog.pg_statistic_ext_data'), 'pg_statistic') AS extended \\gset
VACUUM FULL :extended;
"""
USE_UP_WAL = """\
DO $$ DECLARE -- retire the segments in use, and then write over all that were recycled
  wal text := CASE WHEN to_regproc('pg_switch_wal') IS NULL THEN 'xlog' ELSE 'wal' END;
  files text := format('FROM pg_ls_dir(%L) f WHERE length(f) = 24', 'pg_' || wal);
  kept int := (SELECT sum(setting::int) FROM pg_settings WHERE name = 'wal_keep_segments');
  last text; first text; before text; stalled int := 0;
BEGIN
  EXECUTE format('SELECT pg_%sfile_name(pg_switch_%1$s())', wal) INTO last;
  kept := coalesce(kept, (SELECT setting::bigint << 20 FROM pg_settings WHERE name = 'wal_keep_size')
    / (SELECT setting::int FROM pg_settings WHERE name = 'wal_segment_size'));
  FOR pass IN 1..2 LOOP
    LOOP
      EXECUTE format('CHECKPOINT; SELECT pg_switch_%s()', wal);
      EXECUTE 'SELECT min(f COLLATE "C") ' || files INTO first;
      EXIT WHEN first > last COLLATE "C";
      stalled := CASE WHEN first = before THEN stalled + 1 ELSE 0 END; before := first;
      PERFORM pg_sleep(0.5) WHERE stalled > kept + 2;
      IF stalled > kept + 10 THEN RAISE 'a replication slot or the archiver holds %', first; END IF;
    END LOOP;
    EXECUTE 'SELECT max(f COLLATE "C") ' || files INTO last;
  END LOOP;
END $$;
"""


def pg_statements(tables: Mapping[str, Iterable[str]]) -> str:
    """The remedy for some tables, by their database's oid. One outside the usual schema comes quoted."""
    script = "\\set ON_ERROR_STOP on\n"
    for database in sorted(tables):
        names = sorted(t if t.startswith('"') else sql_name(usual_schema(t), t) for t in tables[database])
        rewrites = "".join(f"VACUUM FULL {name};\n" for name in names)
        script += IN_DATABASE.format(database=database, rewrites=rewrites)
    return script + USE_UP_WAL
