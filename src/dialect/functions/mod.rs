//! The functions. Each file has a table of bindings from a dialect's names to a lowering.
//!
//! A name without a binding is refused, even if DataFusion has a function of that name: it may mean something else.

pub(super) mod aggregate;
mod binary;
mod call;
pub(super) mod conditional;
mod conversion;
mod date_parts;
mod datetime;
mod encoding;
mod enums;
pub(crate) mod nested;
mod numeric;
pub(super) mod ordered;
pub(super) mod regexp;
mod statistics;
mod text;
mod window;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::meaning::Typed;
use super::refusal::refuse_present;
use crate::{Error, Result};
use incx_storage::format::Dialect;

pub(super) use call::{Call, Clauses, Over};
pub(crate) use date_parts::{start_of_unit, utc_date};

pub(super) const BOTH: &[Dialect] = &[Dialect::Snowflake, Dialect::DuckDb];
pub(super) const SNOWFLAKE: &[Dialect] = &[Dialect::Snowflake];
pub(super) const DUCKDB: &[Dialect] = &[Dialect::DuckDb];
pub(super) const MANY: usize = usize::MAX;

type Lower = fn(Call) -> Result<Typed>;

/// The dialects that have some names, those names with spaces between, their numbers of arguments, and their meaning.
pub(super) type Binding = (&'static [Dialect], &'static str, RangeInclusive<usize>, Lower);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Scalar,
    /// A scalar function, with the position of an argument that may be a date part without quotes.
    WithDatePart(usize),
    /// A scalar function that also has a `try_` form, which gives NULL where the plain form fails.
    Fallible,
    Aggregate,
    Window,
}

/// A function of one dialect.
pub(super) struct Function {
    kind: Kind,
    arity: RangeInclusive<usize>,
    lower: Lower,
    /// Set for a `try_` form.
    or_null: bool,
}

const TABLES: &[(Kind, &[Binding])] = &[
    (Kind::Scalar, conditional::BINDINGS),
    (Kind::Scalar, conversion::BINDINGS),
    (Kind::Fallible, conversion::FALLIBLE),
    (Kind::Scalar, date_parts::BINDINGS),
    (Kind::WithDatePart(0), date_parts::PART_FIRST),
    (Kind::WithDatePart(1), date_parts::PART_SECOND),
    (Kind::Scalar, datetime::BINDINGS),
    (Kind::Scalar, encoding::BINDINGS),
    (Kind::Fallible, encoding::FALLIBLE),
    (Kind::Scalar, enums::BINDINGS),
    (Kind::Scalar, numeric::BINDINGS),
    (Kind::Scalar, regexp::BINDINGS),
    (Kind::Scalar, text::BINDINGS),
    (Kind::Aggregate, aggregate::BINDINGS),
    (Kind::Aggregate, ordered::BINDINGS),
    (Kind::Aggregate, statistics::BINDINGS),
    (Kind::Window, window::BINDINGS),
];

static FUNCTIONS: LazyLock<HashMap<Dialect, HashMap<String, Function>>> = LazyLock::new(|| {
    let mut functions = HashMap::<_, HashMap<_, _>>::new();
    for (kind, bindings) in TABLES.iter().chain(nested::TABLES).copied() {
        for (dialects, names, arity, lower) in bindings {
            for (dialect, (name, or_null)) in itertools::iproduct!(*dialects, forms(kind, names)) {
                let function = Function { kind, arity: arity.clone(), lower: *lower, or_null };
                functions.entry(*dialect).or_default().insert(name, function);
            }
        }
    }
    functions
});

/// Each name of a binding, and whether it is that of a `try_` form.
fn forms(kind: Kind, names: &str) -> impl Iterator<Item = (String, bool)> + Clone {
    let tries = names.split(' ').filter(move |_| kind == Kind::Fallible).map(|name| (format!("try_{name}"), true));
    names.split(' ').map(|name| (name.to_owned(), false)).chain(tries)
}

#[cfg(test)]
pub(super) fn names() -> impl Iterator<Item = String> {
    let forms = TABLES.iter().flat_map(|(kind, table)| table.iter().flat_map(|(_, names, ..)| forms(*kind, names)));
    forms.map(|(name, _)| name)
}

/// Whether a function only picks among its arguments, or holds them. Any other takes a uuid or an enum as text, and an
/// unsigned number as a signed one.
fn keeps_declared_types(name: &str) -> bool {
    const PICKING: &str = "any_value arbitrary argmax argmin coalesce element_at first first_value greatest histogram if iff ifnull lag last \
        last_value lead least list max max_by median min min_by mode nth_value nullif nvl quantile quantile_disc row typeof";
    PICKING.split(' ').any(|picking| picking == name)
        || ["arg_", "array_", "enum_", "list_", "map", "struct_"].iter().any(|start| name.starts_with(start))
}

impl Function {
    /// The function of a lower-case name.
    pub(super) fn find(name: &str, dialect: Dialect) -> Result<&'static Self> {
        let functions = &FUNCTIONS[&dialect];
        functions.get(name).ok_or_else(|| {
            let error = Error::query(format!("unknown function `{name}`"));
            match FUNCTIONS.iter().find(|(_, others)| others.contains_key(name)) {
                Some((other, _)) => error.with_hint(format!("the {other} dialect has it, but this SQL is {dialect}")),
                None => error
                    .with_hint("docs/functions.md lists the functions that incx has")
                    .with_suggestion(name, functions.keys().map(String::as_str)),
            }
        })
    }

    pub(super) fn exists(name: &str, dialect: Dialect) -> bool {
        FUNCTIONS[&dialect].contains_key(name)
    }

    pub(super) fn takes_date_part_at(&self, position: usize) -> bool {
        self.kind == Kind::WithDatePart(position)
    }

    pub(super) fn is_aggregate(&self) -> bool {
        self.kind == Kind::Aggregate
    }

    pub(super) fn apply(&self, mut call: Call) -> Result<Typed> {
        if !keeps_declared_types(call.name) {
            call.args = call.args.into_iter().map(Typed::undeclared).collect();
        }
        call.or_null = self.or_null;
        call.fold_constants();
        let (name, given, clauses) = (call.name, call.args.len(), &call.clauses);
        if !self.arity.contains(&given) {
            let wanted = match (*self.arity.start(), *self.arity.end()) {
                (1, 1) => "1 argument".to_owned(),
                (least, most) if least == most => format!("{least} arguments"),
                (least, MANY) => format!("{least} or more arguments"),
                (least, most) => format!("{least} to {most} arguments"),
            };
            return Err(Error::query(format!("`{name}` takes {wanted} in incx, not {given}")));
        }
        if self.kind == Kind::Window && clauses.over.is_none() {
            return Err(Error::query(format!("`{name}` needs an `over` clause")));
        }
        let (aggregate, window) = (self.kind == Kind::Aggregate, self.kind == Kind::Window);
        refuse_present(&[
            (clauses.distinct && !aggregate, "`distinct`"),
            (clauses.filter.is_some() && !aggregate, "`filter`"),
            (!clauses.order_by.is_empty() && !aggregate, "`order by`"),
            (clauses.ignore_nulls && !window, "`ignore nulls`"),
            (clauses.over.is_some() && !aggregate && !window, "`over`"),
        ])
        .map_err(|error| Error::query(format!("{} in `{name}`", error.message())))?;
        if binary::applies(&call) { binary::on_bytes(call, self.lower) } else { (self.lower)(call) }
    }
}
