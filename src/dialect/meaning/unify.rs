//! The one type that several values take, to be compared or to share a column.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, FieldRef, Fields};
use datafusion::logical_expr::{Case, Expr};

use super::Typed;
use crate::dialect::declared::{is_enum, largest, stored};
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{JSON, MAX_DIGITS, TEXT, decimal, describe, digits, is_tuple, map_of, map_parts};
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};
use incx_storage::format::find_name;
use incx_storage::time::{Kind, common_time, has_nanos, with_nanos};

/// The type that Snowflake reads text as, when it needs a number and has no other hint.
pub(super) const NUMBER_FROM_TEXT: DataType = Decimal128(18, 5);

/// The type that holds values of both. Text gives way to any other type.
pub(in crate::dialect) fn common_type(a: &DataType, b: &DataType, dialect: Dialect) -> Result<DataType> {
    let ordered = |a: &DataType, b: &DataType| match (a, b) {
        _ if a == b => Some(a.clone()),
        (_, Null) => Some(a.clone()),
        (Null, _) => None,
        _ if a.is_unsigned_integer() && b.is_unsigned_integer() => {
            Some(if largest(a) > largest(b) { a.clone() } else { b.clone() })
        }
        _ if [a, b].iter().any(|side| is_enum(side) || side.is_unsigned_integer()) => {
            let [a, b] = [a, b]
                .map(|side| if is_enum(side) || side.is_unsigned_integer() { stored(side) } else { side.clone() });
            common_type(&a, &b, dialect).ok()
        }
        // Snowflake makes a variant of a number or a boolean unasked, and DuckDB makes JSON of text.
        (&JSON, Utf8View) => Some(if dialect == DuckDb { JSON } else { TEXT }),
        (&JSON, _) if dialect == Snowflake && !b.is_temporal() && Kind::of(b).is_none() => Some(JSON),
        (&JSON, _) => Some(b.clone()),
        (_, Utf8View) if dialect == Snowflake && digits(a).is_some() => common_type(a, &NUMBER_FROM_TEXT, dialect).ok(),
        (_, Utf8View) if *a != Null => Some(a.clone()),
        (Float64, _) if b.is_numeric() => Some(Float64),
        (Float32, _) if digits(b).is_some() => Some(if dialect == DuckDb { Float32 } else { Float64 }),
        (Boolean, _) if b.is_numeric() => Some(if dialect == DuckDb { b.clone() } else { Boolean }),
        _ if common_time(a, b).is_some() => common_time(a, b),
        (List(a), List(b)) => Some(DataType::new_list(common_type(a.data_type(), b.data_type(), dialect).ok()?, true)),
        (Struct(a), Struct(b)) => common_fields(a, b, dialect).map(Struct),
        (Map(..), Map(..)) => map_parts(a).zip(map_parts(b)).and_then(|(a, b)| {
            Some(map_of(&common_type(a.0, b.0, dialect).ok()?, &common_type(a.1, b.1, dialect).ok()?))
        }),
        _ if a.is_integer() && b.is_integer() => Some(if digits(a) > digits(b) { a.clone() } else { b.clone() }),
        _ => digits(a).zip(digits(b)).map(|(a, b)| decimal(a.0.max(b.0), a.1.max(b.1))),
    };
    ordered(a, b).or_else(|| ordered(b, a)).ok_or_else(|| {
        Error::query(format!("cannot mix {} and {}", describe(a), describe(b)))
            .with_hint("cast a value to the type that you mean")
    })
}

/// All the fields of two structs. They are paired by name, or by position if either has no names.
fn common_fields(a: &Fields, b: &Fields, dialect: Dialect) -> Option<Fields> {
    let common =
        |a: &Field, b: &Field| Some(a.clone().with_data_type(common_type(a.data_type(), b.data_type(), dialect).ok()?));
    if is_tuple(a) || is_tuple(b) {
        let (named, other) = if is_tuple(a) { (b, a) } else { (a, b) };
        let fields: Option<_> = named.iter().zip(other).map(|(a, b)| common(a, b)).collect();
        return fields.filter(|_| a.len() == b.len());
    }
    let mut fields: Vec<Field> = a.iter().map(|field| field.as_ref().clone()).collect();
    for field in b {
        match find_name(a.iter().map(|own| own.name().as_str()), field.name()) {
            Some(at) => fields[at] = common(&fields[at], field)?,
            None => fields.push(field.as_ref().clone()),
        }
    }
    Some(fields.into())
}

/// Casts values to their common type.
pub(in crate::dialect) fn unify(mut values: Vec<Typed>, dialect: Dialect) -> Result<Vec<Typed>> {
    if dialect == Snowflake && values.iter().any(|value| value.data_type.is_numeric()) {
        values = values.into_iter().map(number_from_literal).collect();
    }
    let common = values.iter().try_fold(Null, |common, value| common_type(&common, &value.data_type, dialect))?;
    let finer = values.iter().map(|value| value.full_precision(&common, dialect)).find(has_nanos);
    let common = finer.unwrap_or(common);
    values.into_iter().map(|value| value.cast(&common, dialect)).collect()
}

/// Like [`unify`], for values of which one becomes a result, and not for those that are compared.
pub(in crate::dialect) fn unify_results(values: Vec<Typed>, dialect: Dialect) -> Result<Vec<Typed>> {
    match crowded_decimal(values.iter().map(|value| &value.data_type), dialect) {
        Some(to) => {
            let fitted =
                |value: Typed| if digits(&value.data_type).is_some() { value.cast(&to, dialect) } else { Ok(value) };
            unify(values.into_iter().map(fitted).collect::<Result<_>>()?, dialect)
        }
        None => unify(values, dialect),
    }
}

/// Where decimals together need over 38 digits, DuckDB gives up places. One with none may be a `hugeint`, which does not count.
fn crowded_decimal<'a>(types: impl Iterator<Item = &'a DataType>, dialect: Dialect) -> Option<DataType> {
    let fractions = types.filter_map(digits).filter(|(_, scale)| *scale > 0);
    let (whole, scale) = fractions.reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))?;
    (dialect == DuckDb && whole + scale > MAX_DIGITS).then(|| decimal(whole, MAX_DIGITS - whole))
}

/// Among numbers, Snowflake reads `'1.5'` as `1.5`.
pub(super) fn number_from_literal(value: Typed) -> Typed {
    value.as_text().and_then(|text| number(text.trim(), Snowflake).ok()).unwrap_or(value)
}

/// A number as written, in the narrowest type that the dialect gives a literal.
pub(in crate::dialect) fn number(written: &str, dialect: Dialect) -> Result<Typed> {
    let text = written.replace('_', "");
    match (text.parse::<i32>(), text.parse::<i64>()) {
        (Ok(small), _) if dialect == DuckDb => return Ok(Typed::literal(small)),
        (_, Ok(integer)) => return Ok(Typed::literal(integer)),
        _ => {}
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).map_or((&*text, None), |(m, e)| (m, e.parse::<i16>().ok()));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let shift = exponent.map_or(0, i64::from);
    if dialect == DuckDb && whole == text && whole.trim_start_matches(['-', '0']).len() > 38 {
        return Err(unsupported("an integer of over 38 digits").with_hint("add `e0` to make it a double"));
    }
    let whole = if fraction.is_empty() && shift == 0 && (whole == text || dialect == Snowflake) {
        38
    } else {
        whole.trim_start_matches('-').len() as i64 + shift
    };
    let (whole, scale) = (whole.max(0), (fraction.len() as i64 - shift).max(0));
    let is_exact = whole + scale <= 38 && (dialect == Snowflake || exponent.is_none());
    let exact = is_exact.then(|| Typed::text(&text).cast(&decimal(whole as i8, scale as i8), dialect).ok());
    exact.flatten().map_or_else(|| Typed::text(&text).cast(&Float64, dialect), Ok)
}

/// The type of a column of `union`, `intersect` or `except`, where DuckDB prefers text.
pub(in crate::dialect) fn column_type(a: &DataType, b: &DataType, dialect: Dialect) -> Result<DataType> {
    let has = |wanted: DataType| *a == wanted || *b == wanted;
    match dialect {
        DuckDb if has(TEXT) && !has(JSON) => Ok(TEXT),
        DuckDb => crowded_decimal([a, b].into_iter(), dialect)
            .map_or_else(|| common_type(&with_texts_of(a, b), &with_texts_of(b, a), dialect), Ok),
        Snowflake if has(TEXT) || has(JSON) => Ok(with_nanos(&common_type(a, b, dialect)?, true)),
        _ => common_type(a, b, dialect),
    }
}

/// A nested type, with text for each part in which another has text.
fn with_texts_of(own: &DataType, other: &DataType) -> DataType {
    match (own, other) {
        (List(own), List(other)) => DataType::new_list(with_texts_of(own.data_type(), other.data_type()), true),
        (Struct(fields), Struct(others)) => {
            let field = |own: &FieldRef| match find_name(others.iter().map(|other| other.name().as_str()), own.name()) {
                Some(at) => own.as_ref().clone().with_data_type(with_texts_of(own.data_type(), others[at].data_type())),
                None => own.as_ref().clone(),
            };
            Struct(fields.iter().map(field).collect())
        }
        (_, &TEXT) if *own != JSON => TEXT,
        _ => own.clone(),
    }
}

/// `case when .. then .. else .. end`, or `case operand when ..` if the operand has the type of the tests.
pub(in crate::dialect) fn case(
    operand: Option<Expr>,
    branches: Vec<(Expr, Typed)>,
    otherwise: Typed,
    dialect: Dialect,
) -> Result<Typed> {
    let (tests, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    results.push(otherwise);
    let results = unify_results(results, dialect)?;
    let data_type = results[0].data_type.clone();
    let mut results = results.into_iter().map(|result| Box::new(result.expr));
    let branches = tests.into_iter().map(Box::new).zip(results.by_ref()).collect();
    Ok(Typed::new(Expr::Case(Case::new(operand.map(Box::new), branches, results.next())), data_type))
}

/// A value, or NULL where another is.
pub(in crate::dialect) fn unless_null(tested: &Typed, value: Typed, dialect: Dialect) -> Result<Typed> {
    case(None, vec![(tested.expr.clone().is_not_null(), value)], Typed::null(), dialect)
}
