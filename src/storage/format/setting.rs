//! The settings of a DuckDB or Snowflake session. incx has each dialect's defaults, so a setting is let through only if
//! it is known to change no answer, or is given its default.

use crate::{Error, Result};

/// Settings that answers depend on, with the values that mean what incx does.
const DEFAULTS: &[(&str, &[&str])] = &[
    // DuckDB's
    ("binary_as_string", &["false"]),
    ("calendar", &["gregorian"]),
    ("default_collation", &["", "binary", "c", "posix"]),
    ("default_null_order", &["nulls_last", "nulls last", "last"]),
    ("default_order", &["asc", "ascending"]),
    ("dialect_compatibility_mode", &["none"]),
    ("disable_timestamptz_casts", &["false"]),
    ("file_search_path", &[""]),
    ("home_directory", &[""]),
    ("ieee_floating_point_ops", &["true"]),
    ("integer_division", &["false"]),
    ("null_order", &["nulls_last", "nulls last", "last"]),
    ("old_implicit_casting", &["false"]),
    ("order_by_non_integer_literal", &["false"]),
    ("preserve_identifier_case", &["true", "preserve_case"]),
    ("scalar_subquery_error_on_multiple_rows", &["true"]),
    ("schema", &[]),
    ("search_path", &[""]),
    // Snowflake's
    ("autocommit", &["true"]),
    ("binary_input_format", &["hex"]),
    ("binary_output_format", &["hex"]),
    ("date_input_format", &["auto"]),
    ("date_output_format", &["yyyy-mm-dd"]),
    ("default_null_ordering", &["last"]),
    ("rows_per_resultset", &["0"]),
    ("strict_json_output", &["false"]),
    ("time_input_format", &["auto"]),
    ("time_output_format", &["hh24:mi:ss"]),
    ("timestamp_day_is_always_24h", &["false"]),
    ("timestamp_input_format", &["auto"]),
    ("timestamp_type_mapping", &["timestamp_ntz"]),
    ("two_digit_century_start", &["1970"]),
    ("week_of_year_policy", &["0"]),
    ("week_start", &["0"]),
];

/// Parts of the names of settings for resources, storage, logs, networks, credentials and the planner.
const HARMLESS: &str = "thread memory allocator temp_ cache checkpoint wal_ vacuum fsync compression block_size buffer \
    prefetch read_ahead storage_ segment_size shredding log_ logging profil progress explain metrics errors_as_json \
    warnings_as timeout execution_time max_expression_depth threshold optimiz prefer_ index_scan late_materialization \
    partitioned_write pivot_limit insertion_order page_index fsst verif debug_ transaction_ invalidation dependencies \
    extension autoinstall autoload allow secret access_mode external_access lock_configuration user password token \
    http s3_ azure_ motherduck_ ducklake_ ca_cert cert_ force_download unsafe_ arrow_ python_ pandas_ \
    query_tag cached_result client_ jdbc_ odbc_ abort_detached trace_level metric_level error_on_nondeterministic \
    optimistic_write scheduler_ zstd_ disabled_filesystems lambda_syntax quoted_identifiers_ignore_case \
    multi_statement json_indent statement_queued";

/// Fails unless incx gives the answers that a session with the setting would. Its value is asked for only if it matters,
/// since another may be a credential.
pub fn check_setting(name: &str, value: impl FnOnce() -> Result<String>) -> Result<()> {
    let name = name.to_lowercase();
    let message = match DEFAULTS.iter().find(|(known, _)| *known == name) {
        Some((_, same)) => match same.contains(&value()?.trim().to_lowercase().as_str()) {
            true => return Ok(()),
            false => format!("incx does not support changing `{name}`, which would change answers"),
        },
        None if HARMLESS.split_whitespace().any(|part| name.contains(part)) => return Ok(()),
        None => format!("incx does not support changing `{name}`, which may change answers"),
    };
    Err(Error::query(message)
        .with_hint("remove the setting, and write what it stood for in the SQL that depends on it"))
}
