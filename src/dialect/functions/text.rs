//! Functions of text. Other values are first cast as the dialect writes them.

use std::sync::Arc;

use arrow::datatypes::DataType::{BinaryView, Boolean, Float64, Int32, Int64, List};
use datafusion::functions::{string, unicode};
use datafusion::logical_expr::{Expr, Operator, ScalarUDF, lit};
use itertools::Itertools;

use super::nested::list;
use super::{BOTH, Binding, Call, DUCKDB, MANY, SNOWFLAKE};
use crate::Result;
use crate::dialect::kernels::text::{self, JOIN_PRESENT, SimpleCase, SplitPart, Substring};
use crate::dialect::kernels::{printf, similarity};
use crate::dialect::meaning::compare::like;
use crate::dialect::meaning::unify::{case, unless_null};
use crate::dialect::meaning::{Typed, chain};
use crate::dialect::types::{TEXT, digits, list_of};
use incx_storage::format::Dialect;

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "concat", 1..=MANY, |call| Ok(chain(call.all_as(&TEXT)?, Operator::StringConcat))),
    (DUCKDB, "concat", 1..=MANY, |call| call.builtin_of(&TEXT, string::concat())),
    (SNOWFLAKE, "concat_ws", 2..=MANY, |call| {
        let texts = call.all_as(&TEXT)?;
        if let [separator, only] = &texts[..] {
            return unless_null(separator, only.clone(), call.dialect);
        }
        let terms = Itertools::intersperse(texts[1..].iter(), &texts[0]).cloned();
        Ok(chain(terms.collect(), Operator::StringConcat))
    }),
    (DUCKDB, "concat_ws", 2..=MANY, |call| {
        let texts = (0..call.args.len()).map(|at| match call.args[at].data_type {
            List(_) if at > 0 => call.cast(at, &list_of(TEXT)),
            _ => call.text(at),
        });
        Ok(Typed::kernel(JOIN_PRESENT, texts.collect::<Result<Vec<_>>>()?, TEXT))
    }),
    (BOTH, "length len", 1..=1, length),
    (DUCKDB, "char_length character_length", 1..=1, length),
    (SNOWFLAKE, "lower", 1..=1, |call| call.builtin_of(&TEXT, string::lower())),
    (SNOWFLAKE, "upper", 1..=1, |call| call.builtin_of(&TEXT, string::upper())),
    (DUCKDB, "lower lcase", 1..=1, |call| Ok(Typed::kernel(SimpleCase::Lower, [call.text(0)?], TEXT))),
    (DUCKDB, "upper ucase", 1..=1, |call| Ok(Typed::kernel(SimpleCase::Upper, [call.text(0)?], TEXT))),
    (BOTH, "trim", 1..=2, |call| trim(&call, string::btrim())),
    (BOTH, "ltrim", 1..=2, |call| trim(&call, string::ltrim())),
    (BOTH, "rtrim", 1..=2, |call| trim(&call, string::rtrim())),
    (BOTH, "substr substring", 2..=3, |call| {
        let length = call.integer_or(2, i64::MAX)?;
        Ok(Typed::kernel(Substring(call.dialect), [call.text(0)?, call.integer(1)?, length], TEXT))
    }),
    (BOTH, "split_part", 3..=3, |c| {
        Ok(Typed::kernel(SplitPart(c.dialect), [c.text(0)?, c.text(1)?, c.integer(2)?], TEXT))
    }),
    (BOTH, "left", 2..=2, |call| end(&call, unicode::left())),
    (BOTH, "right", 2..=2, |call| end(&call, unicode::right())),
    (BOTH, "lpad", 2..=3, |call| pad(&call, unicode::lpad())),
    (BOTH, "rpad", 2..=3, |call| pad(&call, unicode::rpad())),
    (BOTH, "replace", 2..=3, |call| {
        Typed::builtin(string::replace(), vec![call.text(0)?, call.text(1)?, call.text_or(2, "")?])
    }),
    (BOTH, "translate", 3..=3, |call| call.builtin_of(&TEXT, unicode::translate())),
    (SNOWFLAKE, "reverse", 1..=1, |call| call.builtin_of(&TEXT, unicode::reverse())),
    (DUCKDB, "reverse", 1..=1, |call| call.per_row(&[TEXT], text::reverse_graphemes)),
    (SNOWFLAKE, "space", 1..=1, |call| Typed::builtin(string::repeat(), vec![Typed::text(" "), call.integer(0)?])),
    (BOTH, "repeat", 2..=2, |call| match call.args[0].data_type {
        List(_) if call.dialect == Dialect::DuckDb => list::repeat(&call),
        _ => Typed::builtin(string::repeat(), vec![call.text(0)?, call.integer(1)?]),
    }),
    (DUCKDB, "position", 2..=2, |call| position(&call, 1, 0)),
    (SNOWFLAKE, "position charindex", 2..=3, |call| match call.has(2) {
        true => call.per_row(&[TEXT, TEXT, Int64], text::position_from),
        false => position(&call, 1, 0),
    }),
    (DUCKDB, "strpos instr", 2..=2, |call| position(&call, 0, 1)),
    (BOTH, "contains", 2..=2, |call| call.builtin_of(&TEXT, string::contains())),
    (SNOWFLAKE, "startswith", 2..=2, |call| call.builtin_of(&TEXT, string::starts_with())),
    (DUCKDB, "starts_with prefix", 2..=2, |call| call.builtin_of(&TEXT, string::starts_with())),
    (SNOWFLAKE, "endswith", 2..=2, |call| call.builtin_of(&TEXT, string::ends_with())),
    (DUCKDB, "ends_with suffix", 2..=2, |call| call.builtin_of(&TEXT, string::ends_with())),
    (BOTH, "ascii", 1..=1, |call| call.builtin_of(&TEXT, string::ascii())),
    (BOTH, "chr", 1..=1, |call| call.builtin_of(&Int64, string::chr())),
    (SNOWFLAKE, "char", 1..=1, |call| call.builtin_of(&Int64, string::chr())),
    (SNOWFLAKE, "unicode", 1..=1, |call| call.builtin_of(&TEXT, string::ascii())),
    (DUCKDB, "unicode ord", 1..=1, |call| {
        let code = call.per_row(&[TEXT], |row| Ok(row.text(0).chars().next().map_or(-1, |c| c as i64)))?;
        Ok(code.plain_cast(&Int32))
    }),
    (BOTH, "octet_length", 1..=1, byte_length),
    (DUCKDB, "strlen", 1..=1, byte_length),
    (BOTH, "bit_length", 1..=1, |call| Ok(call.compute(vec![call.bytes(0)?], |row| Ok(row.bytes(0).len() as i64 * 8)))),
    (SNOWFLAKE, "rtrimmed_length", 1..=1, |call| {
        call.per_row(&[TEXT], |row| Ok(row.text(0).trim_end_matches(' ').chars().count() as i64))
    }),
    (DUCKDB, "length_grapheme", 1..=1, |call| call.per_row(&[TEXT], text::grapheme_count)),
    (DUCKDB, "left_grapheme", 2..=2, |call| call.per_row(&[TEXT, Int64], text::left_graphemes)),
    (DUCKDB, "right_grapheme", 2..=2, |call| call.per_row(&[TEXT, Int64], text::right_graphemes)),
    (DUCKDB, "substring_grapheme", 2..=3, |call| call.per_row(&[TEXT, Int64], text::substring_graphemes)),
    (DUCKDB, "strip_accents", 1..=1, |call| call.per_row(&[TEXT], text::strip_accents)),
    (DUCKDB, "nfc_normalize", 1..=1, |call| call.per_row(&[TEXT], text::compose)),
    (SNOWFLAKE, "initcap", 1..=2, |call| call.per_row(&[TEXT], text::initcap)),
    (SNOWFLAKE, "strtok", 1..=3, |call| call.per_row(&[TEXT, TEXT, Int64], text::strtok)),
    (SNOWFLAKE, "insert", 4..=4, |call| call.per_row(&[TEXT, Int64, Int64, TEXT], text::splice)),
    (DUCKDB, "overlay", 3..=4, |call| {
        Ok(call.compute(vec![call.text(0)?, call.integer(2)?, call.integer_or(3, -1)?, call.text(1)?], text::splice))
    }),
    (SNOWFLAKE, "like", 2..=3, |call| like_test(call, false).map(Typed::boolean)),
    (SNOWFLAKE, "ilike", 2..=3, |call| like_test(call, true).map(Typed::boolean)),
    (DUCKDB, "like_escape", 3..=3, |call| like_test(call, false).map(Typed::boolean)),
    (DUCKDB, "ilike_escape", 3..=3, |call| like_test(call, true).map(Typed::boolean)),
    (DUCKDB, "not_like_escape", 3..=3, |call| Ok(Typed::boolean(!like_test(call, false)?))),
    (DUCKDB, "not_ilike_escape", 3..=3, |call| Ok(Typed::boolean(!like_test(call, true)?))),
    (SNOWFLAKE, "editdistance", 2..=3, |call| call.per_row(&[TEXT, TEXT, Int64], similarity::levenshtein)),
    (DUCKDB, "levenshtein editdist3", 2..=2, |call| call.per_row(&[TEXT], similarity::levenshtein)),
    (DUCKDB, "damerau_levenshtein", 2..=2, |call| call.per_row(&[TEXT], similarity::damerau_levenshtein)),
    (DUCKDB, "hamming mismatches", 2..=2, |call| call.per_row(&[TEXT], similarity::hamming)),
    (DUCKDB, "jaccard", 2..=2, |call| call.per_row(&[TEXT], similarity::jaccard)),
    (DUCKDB, "jaro_similarity", 2..=3, |call| call.per_row(&[TEXT, TEXT, Float64], similarity::jaro)),
    (DUCKDB, "jaro_winkler_similarity", 2..=3, |call| call.per_row(&[TEXT, TEXT, Float64], similarity::jaro_winkler)),
    (SNOWFLAKE, "jarowinkler_similarity", 2..=2, |call| call.per_row(&[TEXT], similarity::jaro_winkler_percent)),
    (SNOWFLAKE, "soundex", 1..=1, |call| call.per_row(&[TEXT], |row| Ok(similarity::soundex(row.text(0), false)))),
    (SNOWFLAKE, "soundex_p123", 1..=1, |call| call.per_row(&[TEXT], |row| Ok(similarity::soundex(row.text(0), true)))),
    (DUCKDB, "bar", 3..=4, |call| call.per_row(&[Float64], text::bar)),
    (DUCKDB, "parse_formatted_bytes", 1..=1, |call| call.per_row(&[TEXT], text::read_size)),
    (DUCKDB, "format", 1..=MANY, |call| Ok(call.compute(printable(&call)?, printf::format))),
    (DUCKDB, "printf", 1..=MANY, |call| Ok(call.compute(printable(&call)?, printf::printf))),
    (DUCKDB, "format_bytes formatreadablesize pg_size_pretty", 1..=1, |call| readable_size(&call, 1_024)),
    (DUCKDB, "formatreadabledecimalsize", 1..=1, |call| readable_size(&call, 1_000)),
];

fn length(call: Call) -> Result<Typed> {
    if call.args[0].data_type == BinaryView {
        return byte_length(call);
    }
    Ok(call.builtin_of(&TEXT, unicode::character_length())?.plain_cast(&Int64))
}

/// With no characters given, Snowflake trims the space, and DuckDB every kind of space that Unicode has.
fn trim(call: &Call, function: Arc<ScalarUDF>) -> Result<Typed> {
    const SPACES: &str = " \u{a0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\u{2007}\u{2008}\
                          \u{2009}\u{200a}\u{202f}\u{205f}\u{3000}";
    let mut args = call.all_as(&TEXT)?;
    args.extend((call.dialect == Dialect::DuckDb && !call.has(1)).then(|| Typed::text(SPACES)));
    Typed::builtin(function, args)
}

/// For a negative length, Snowflake gives nothing and DuckDB all but that many characters.
fn end(call: &Call, function: Arc<ScalarUDF>) -> Result<Typed> {
    let length = if call.dialect == Dialect::Snowflake { at_least_zero(call)? } else { call.integer(1)? };
    Typed::builtin(function, vec![call.text(0)?, length])
}

fn pad(call: &Call, function: Arc<ScalarUDF>) -> Result<Typed> {
    Typed::builtin(function, vec![call.text(0)?, at_least_zero(call)?, call.text_or(2, " ")?])
}

/// The second argument, as a length.
fn at_least_zero(call: &Call) -> Result<Typed> {
    let length = call.integer(1)?;
    case(None, vec![(length.expr.clone().lt(lit(0_i64)), Typed::literal(0_i64))], length, call.dialect)
}

fn position(call: &Call, text: usize, wanted: usize) -> Result<Typed> {
    Ok(Typed::builtin(unicode::strpos(), vec![call.text(text)?, call.text(wanted)?])?.plain_cast(&Int64))
}

fn byte_length(call: Call) -> Result<Typed> {
    Ok(call.compute(vec![call.bytes(0)?], |row| Ok(row.bytes(0).len() as i64)))
}

fn like_test(call: Call, ignores_case: bool) -> Result<Expr> {
    let escape = call.constant_text_or(2, "")?.chars().at_most_one().ok();
    let escape = escape.ok_or_else(|| call.not_constant(2, "one character"))?;
    like(call.arg(0), call.arg(1), escape, ignores_case, call.dialect)
}

/// A format and its values. A whole decimal counts as an integer, since that is how sums and `hugeint`s are held.
fn printable(call: &Call) -> Result<Vec<Typed>> {
    let value = |(index, arg): (usize, &Typed)| match digits(&arg.data_type) {
        _ if index == 0 => call.text(0),
        Some((_, 0)) => call.integer(index),
        _ if arg.data_type.is_numeric() => call.cast(index, &Float64),
        _ if arg.data_type == Boolean => Ok(arg.clone()),
        _ => call.text(index),
    };
    call.args.iter().enumerate().map(value).collect()
}

fn readable_size(call: &Call, step: i64) -> Result<Typed> {
    Ok(call.compute(vec![call.integer(0)?, Typed::literal(step)], text::readable_size))
}
