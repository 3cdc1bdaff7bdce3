//! Functions that reach files, the network or server settings, that stall the server, or that run SQL given as text.

use std::sync::LazyLock;

use foldhash::HashSet;

use crate::text::listed;

const NAMES: &str = "sleep benchmark load_file get_lock release_lock release_all_locks master_pos_wait source_pos_wait \
    load_extension readfile writefile edit fsdir zipfile fts3_tokenizer sqlite_dbpage sqlite_dbdata sha3_query eval \
    set_config current_setting nextval setval loread lowrite ts_stat ts_rewrite crosstab crosstab2 crosstab3 crosstab4 \
    connectby xpath_table http urlencode_file openrowset openquery opendatasource openxml external_query \
    identifier result_scan to_query get_ddl get_presigned_url get_stage_location build_scoped_file_url \
    build_stage_file_url infer_schema directory query query_table glob_files getenv parquet_scan sniff_csv \
    postgres_scan postgres_query mysql_query sqlite_scan delta_scan iceberg_scan s3 hdfs remote remotesecure executable";
const PREFIXES: &str = "pg_ lo_ dblink http_get http_post http_put http_patch http_delete http_head http_set sys_ xp_ sp_ \
    fn_xe_ fn_get_audit fn_trace_ fn_dblog fn_dump_ dm_os_ system$ utl_ dbms_ read_ pragma_ query_to_xml table_to_xml \
    schema_to_xml database_to_xml cursor_to_xml";
const HARMLESS: &str = "pg_typeof pg_size_pretty pg_column_size pg_relation_size pg_total_relation_size pg_table_size \
    pg_indexes_size pg_database_size pg_table_is_visible pg_get_expr pg_get_constraintdef pg_get_indexdef \
    pg_get_userbyid pg_get_serial_sequence pg_input_is_valid";
const SCHEMAS: &str = "aws_s3 aws_lambda cron utl_http utl_file utl_inaddr dbms_pipe dbms_xmlgen dbms_lock";
/// Table functions that only reshape their arguments.
const PURE_TABLES: &str = "unnest generate_series generate_subscripts generate_array generate_date_array json_each \
    json_each_text json_tree json_array_elements json_array_elements_text json_object_keys json_to_recordset json_to_record \
    jsonb_each jsonb_each_text jsonb_array_elements jsonb_array_elements_text jsonb_object_keys jsonb_to_recordset \
    jsonb_to_record jsonb_path_query regexp_matches regexp_split_to_table string_to_table string_split flatten \
    split_to_table strtok_split_to_table generator range";
/// PostgreSQL also calls a one-argument function as if it were a field: `('/etc/passwd'::text).pg_read_file`.
const FIELD_PREFIXES: &str = "pg_read pg_ls_ pg_sleep pg_stat_file pg_stat_reset pg_terminate pg_cancel pg_advisory \
    pg_drop_ pg_create_ pg_file_ lo_import lo_get lo_unlink dblink http_get current_setting nextval ts_stat crosstab";

/// Names are in lower case.
pub fn is_dangerous(name: &str, schema: Option<&str>) -> bool {
    static KNOWN: LazyLock<(HashSet<&str>, Vec<&str>)> =
        LazyLock::new(|| (NAMES.split(' ').collect(), PREFIXES.split(' ').collect()));
    let (names, prefixes) = &*KNOWN;
    // An escape can spell any name, and SQLite reads `@a(...)` as one token, quotes and all.
    let is_disguised = name.contains('\\') || name.starts_with(['@', '#', '$', ':']);
    is_disguised
        || names.contains(name)
        || (prefixes.iter().any(|prefix| name.starts_with(prefix)) && !listed(HARMLESS, name))
        || schema.is_some_and(|schema| listed(SCHEMAS, schema))
}

pub fn is_dangerous_field(name: &str) -> bool {
    let starts_with = |prefix: &str| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    name.len() > 5 && (name.contains('\\') || FIELD_PREFIXES.split(' ').any(starts_with))
}

pub fn is_pure_table(name: &str) -> bool {
    listed(PURE_TABLES, name)
}
