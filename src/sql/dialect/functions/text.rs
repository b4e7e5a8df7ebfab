//! Functions of text. Other values are first cast as the dialect writes them.

use std::sync::Arc;

use arrow::datatypes::DataType::{BinaryView, Int64};
use datafusion::functions::{crypto, string, unicode};
use datafusion::logical_expr::{Operator, ScalarUDF, lit};
use itertools::Itertools;

use super::{BOTH, Binding, Call, DUCKDB, MANY, SNOWFLAKE};
use crate::Result;
use crate::format::Dialect;
use crate::sql::dialect::kernels::text::{SimpleCase, SplitPart, Substring};
use crate::sql::dialect::meaning::unify::case;
use crate::sql::dialect::meaning::{Typed, chain};
use crate::sql::dialect::types::TEXT;

pub(super) const BINDINGS: &[Binding] = &[
    (SNOWFLAKE, "concat", 1..=MANY, |call| Ok(chain(call.all_as(&TEXT)?, Operator::StringConcat))),
    (DUCKDB, "concat", 1..=MANY, |call| call.builtin_of(&TEXT, string::concat())),
    (SNOWFLAKE, "concat_ws", 2..=MANY, |call| {
        let texts = call.all_as(&TEXT)?;
        let terms = Itertools::intersperse(texts[1..].iter(), &texts[0]).cloned();
        Ok(chain(terms.collect(), Operator::StringConcat))
    }),
    (DUCKDB, "concat_ws", 2..=MANY, |call| call.builtin_of(&TEXT, string::concat_ws())),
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
        let length = if call.has(2) { call.integer(2)? } else { Typed::literal(i64::MAX) };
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
        let replacement = if call.has(2) { call.text(2)? } else { Typed::text("") };
        Typed::builtin(string::replace(), vec![call.text(0)?, call.text(1)?, replacement])
    }),
    (BOTH, "translate", 3..=3, |call| call.builtin_of(&TEXT, unicode::translate())),
    (BOTH, "reverse", 1..=1, |call| call.builtin_of(&TEXT, unicode::reverse())),
    (BOTH, "repeat", 2..=2, |call| Typed::builtin(string::repeat(), vec![call.text(0)?, call.integer(1)?])),
    (BOTH, "position", 2..=2, |call| position(&call, 1, 0)),
    (SNOWFLAKE, "charindex", 2..=2, |call| position(&call, 1, 0)),
    (DUCKDB, "strpos instr", 2..=2, |call| position(&call, 0, 1)),
    (BOTH, "contains", 2..=2, |call| call.builtin_of(&TEXT, string::contains())),
    (SNOWFLAKE, "startswith", 2..=2, |call| call.builtin_of(&TEXT, string::starts_with())),
    (DUCKDB, "starts_with prefix", 2..=2, |call| call.builtin_of(&TEXT, string::starts_with())),
    (SNOWFLAKE, "endswith", 2..=2, |call| call.builtin_of(&TEXT, string::ends_with())),
    (DUCKDB, "ends_with suffix", 2..=2, |call| call.builtin_of(&TEXT, string::ends_with())),
    (BOTH, "ascii", 1..=1, |call| call.builtin_of(&TEXT, string::ascii())),
    (BOTH, "chr", 1..=1, |call| call.builtin_of(&Int64, string::chr())),
    (BOTH, "md5", 1..=1, md5),
    (SNOWFLAKE, "md5_hex", 1..=1, md5),
    (SNOWFLAKE, "uuid_string", 0..=0, |_| Typed::builtin(string::uuid(), Vec::new())),
];

fn length(call: Call) -> Result<Typed> {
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
    let filler = if call.has(2) { call.text(2)? } else { Typed::text(" ") };
    Typed::builtin(function, vec![call.text(0)?, at_least_zero(call)?, filler])
}

/// The second argument, as a length.
fn at_least_zero(call: &Call) -> Result<Typed> {
    let length = call.integer(1)?;
    case(None, vec![(length.expr.clone().lt(lit(0_i64)), Typed::literal(0_i64))], length, call.dialect)
}

fn position(call: &Call, text: usize, wanted: usize) -> Result<Typed> {
    Ok(Typed::builtin(unicode::strpos(), vec![call.text(text)?, call.text(wanted)?])?.plain_cast(&Int64))
}

fn md5(call: Call) -> Result<Typed> {
    call.builtin_of(if call.args[0].data_type == BinaryView { &BinaryView } else { &TEXT }, crypto::md5())
}
