//! Functions that take a regular expression.

use arrow::datatypes::DataType::Boolean;

use super::{Binding, Call, DUCKDB, SNOWFLAKE};
use crate::Result;
use crate::format::Dialect;
use crate::sql::dialect::kernels::regex::{Pattern, Regexp};
use crate::sql::dialect::meaning::Typed;
use crate::sql::dialect::refusal::unsupported;
use crate::sql::dialect::types::TEXT;

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "regexp_like rlike", 2..=3, |call| matches(&call, true)),
    (DUCKDB, "regexp_full_match", 2..=3, |call| matches(&call, true)),
    (DUCKDB, "regexp_matches", 2..=3, |call| matches(&call, false)),
    (SNOWFLAKE, "regexp_replace", 2..=6, |call| {
        only(&call, 3, 1)?;
        only(&call, 4, 0)?;
        replace(&call, 5, 0)
    }),
    (DUCKDB, "regexp_replace", 3..=4, |call| {
        replace(&call, 3, usize::from(!call.constant_text_or(3, "")?.contains('g')))
    }),
    (SNOWFLAKE, "regexp_substr", 2..=6, |call| {
        only(&call, 2, 1)?;
        only(&call, 3, 1)?;
        let pattern = pattern(&call, 4, false)?;
        let first_group = usize::from(call.constant_text_or(4, "")?.contains('e') && pattern.has_groups());
        let extract = Regexp::Extract { pattern, group: call.constant_integer_or(5, first_group)?, otherwise: None };
        Ok(Typed::kernel(extract, [call.text(0)?], TEXT))
    }),
    (DUCKDB, "regexp_extract", 2..=4, |call| {
        let (pattern, group) = (pattern(&call, 3, false)?, call.constant_integer_or(2, 0)?);
        Ok(Typed::kernel(Regexp::Extract { pattern, group, otherwise: Some("") }, [call.text(0)?], TEXT))
    }),
];

/// Refuses a start or an occurrence other than the default.
fn only(call: &Call, index: usize, default: i64) -> Result<()> {
    match call.constant_integer_or(index, default)? == default {
        true => Ok(()),
        false => Err(call.not_constant(index, &default.to_string())),
    }
}

/// The second argument, under the flags at `flags`.
fn pattern(call: &Call, flags: usize, whole: bool) -> Result<Pattern> {
    let mut modes = String::new();
    for flag in call.constant_text_or(flags, "")?.chars() {
        modes += match (flag, call.dialect) {
            ('c', _) => "(?-i)",
            ('i', _) => "(?i)",
            ('s', _) => "(?s)",
            ('m', Dialect::Snowflake) => "(?m)",
            ('e', Dialect::Snowflake) | ('g', Dialect::DuckDb) => "",
            _ => return Err(unsupported(format!("the flag '{flag}' of `{}`", call.name))),
        };
    }
    let written = call.constant_text(1)?;
    Pattern::new(&if whole { format!(r"{modes}\A(?:{written})\z") } else { modes + written })
}

fn matches(call: &Call, whole: bool) -> Result<Typed> {
    Ok(Typed::kernel(Regexp::Matches(pattern(call, 2, whole)?), [call.text(0)?], Boolean))
}

fn replace(call: &Call, flags: usize, count: usize) -> Result<Typed> {
    let mut replacement = String::new();
    let mut written = call.constant_text_or(2, "")?.chars();
    while let Some(c) = written.next() {
        match (c, if c == '\\' { written.next() } else { None }) {
            ('\\', Some(group @ '0'..='9')) => replacement += &format!("${{{group}}}"),
            ('\\', Some('\\')) => replacement.push('\\'),
            ('\\', _) => return Err(unsupported("a backslash in a replacement, except before a digit or a backslash")),
            ('$', _) => replacement += "$$",
            _ => replacement.push(c),
        }
    }
    let replace = Regexp::Replace { pattern: pattern(call, flags, false)?, replacement, count };
    Ok(Typed::kernel(replace, [call.text(0)?], TEXT))
}
