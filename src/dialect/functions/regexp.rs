//! Functions that take a regular expression.

use arrow::datatypes::DataType::{self, Boolean, Int64};

use super::{Binding, Call, DUCKDB, SNOWFLAKE};
use crate::Result;
use crate::dialect::kernels::regex::{self, Options, Pattern, Regexp, Search};
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::unsupported;
use crate::dialect::types::TEXT;
use incx_storage::format::Dialect;

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "regexp_like rlike", 2..=3, |call| matches(&call, true)),
    (DUCKDB, "regexp_full_match", 2..=3, |call| matches(&call, true)),
    (DUCKDB, "regexp_matches", 2..=3, |call| matches(&call, false)),
    (SNOWFLAKE, "regexp_count", 2..=4, |call| {
        search(&call, Search::Count, options(&call, 3)?, vec![call.integer_or(2, 1)?], Int64)
    }),
    (SNOWFLAKE, "regexp_replace", 2..=6, |call| {
        let args = vec![call.integer_or(3, 1)?, call.integer_or(4, 0)?, call.text_or(2, "")?];
        search(&call, Search::Replace, options(&call, 5)?, args, TEXT)
    }),
    (DUCKDB, "regexp_replace", 3..=4, |call| {
        let number = i64::from(!call.constant_text_or(3, "")?.contains('g'));
        let args = vec![Typed::literal(1_i64), Typed::literal(number), call.text(2)?];
        search(&call, Search::Replace, options(&call, 3)?, args, TEXT)
    }),
    (SNOWFLAKE, "regexp_substr", 2..=6, |call| {
        search(&call, Search::Extract, options(&call, 4)?, wanted_group(&call, 4)?, TEXT)
    }),
    (SNOWFLAKE, "regexp_instr", 2..=7, |call| {
        let args = [wanted_group(&call, 5)?, vec![call.integer_or(4, 0)?]].concat();
        search(&call, Search::Position, options(&call, 5)?, args, Int64)
    }),
    (DUCKDB, "regexp_extract", 2..=4, |call| {
        let extract = |group: Typed, flags| {
            let args = vec![Typed::literal(1_i64), Typed::literal(1_i64), group];
            search(&call, Search::Extract, options(&call, flags)?, args, TEXT)
        };
        match (group_names(&call)?, call.arg(2).data_type) {
            (Some(names), _) => {
                let fields =
                    names.into_iter().zip(1_i64..).map(|(name, group)| Ok((name, extract(Typed::literal(group), 3)?)));
                Typed::structure(fields.collect::<Result<_>>()?, Some(call.text(0)?))
            }
            (None, TEXT) => extract(Typed::literal(0_i64), 2),
            // No match has a group that is NULL.
            (None, DataType::Null) if call.has(2) => extract(Typed::literal(i64::MAX), 3),
            (None, _) => extract(call.integer_or(2, 0)?, 3),
        }
    }),
    (DUCKDB, "regexp_escape", 1..=1, |call| call.per_row(&[TEXT], regex::escape)),
];

/// The position, the match and the group that Snowflake's arguments ask for. The group follows the flags.
fn wanted_group(call: &Call, flags: usize) -> Result<Vec<Typed>> {
    let default = if call.constant_text_or(flags, "")?.contains('e') { -1 } else { 0 };
    Ok(vec![call.integer_or(2, 1)?, call.integer_or(3, 1)?, call.integer_or(flags + 1, default)?])
}

/// The names that DuckDB's third argument gives to the pattern's first groups, if it is a list.
pub(in crate::dialect) fn group_names(call: &Call) -> Result<Option<Vec<String>>> {
    let DataType::List(_) = call.arg(2).data_type else { return Ok(None) };
    let names = call.written_list(2).unwrap_or_default();
    let names = names.iter().map(|name| name.as_text().map(str::to_owned)).collect::<Option<Vec<_>>>();
    let groups = options(call, 3)?.compile(call.constant_text(1)?)?.regex().captures_len() - 1;
    let names = names.filter(|names| (1..=groups).contains(&names.len()));
    names.map(Some).ok_or_else(|| call.not_constant(2, "a list with at most one name for each group"))
}

/// The options that the flags in one argument ask for.
pub(in crate::dialect) fn options(call: &Call, flags: usize) -> Result<Options> {
    let mut options = Options { is_posix: call.dialect == Dialect::Snowflake, ..Options::default() };
    for flag in call.constant_text_or(flags, "")?.chars() {
        match (flag, call.dialect) {
            ('c', _) => options.modes += "(?-i)",
            ('i', _) => options.modes += "(?i)",
            ('s', _) => options.modes += "(?s)",
            ('m', Dialect::Snowflake) => options.modes += "(?m)",
            ('m' | 'n' | 'p', Dialect::DuckDb) => options.modes += "(?-s)",
            ('l', Dialect::DuckDb) => options.is_literal = true,
            ('e', Dialect::Snowflake) | ('g', Dialect::DuckDb) => {}
            _ => return Err(unsupported(format!("the flag '{flag}' of `{}`", call.name))),
        }
    }
    Ok(options)
}

/// Searches the first argument for the second.
fn search(call: &Call, search: Search, options: Options, further: Vec<Typed>, returns: DataType) -> Result<Typed> {
    let pattern = call.text(1)?;
    let constant = pattern.as_text().map(|written| options.compile(written)).transpose()?.map(Pattern::named);
    let args = [call.text(0)?, pattern].into_iter().chain(further);
    Ok(Typed::kernel(Regexp { search, options, constant, dialect: call.dialect }, args, returns))
}

fn matches(call: &Call, is_whole: bool) -> Result<Typed> {
    search(call, Search::Occurs, Options { is_whole, ..options(call, 2)? }, Vec::new(), Boolean)
}
