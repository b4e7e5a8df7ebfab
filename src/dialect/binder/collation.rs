//! DuckDB's `collate`, on an operand of a comparison or a search, or on a sort key. There it needs only a change to the text that is
//! compared. Anywhere else it would have to travel with the value, and is refused.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Expr as Sql, FunctionArg, ObjectName};
use itertools::Itertools;

use super::Binder;
use super::arguments::positional;
use super::scope::Scope;
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::unsupported;
use crate::dialect::types::TEXT;
use crate::{Error, Result};
use incx_storage::format::Dialect;

/// The functions that obey a collation. DuckDB's `prefix`, `suffix` and `ends_with` do not.
const SEARCHES: &[&str] = &["contains", "instr", "list_contains", "list_position", "starts_with", "strpos"];

impl Binder<'_> {
    /// An expression without its `collate`, and the collation that it named.
    pub(super) fn collation<'e>(&self, written: &'e Sql) -> (&'e Sql, Option<&'e ObjectName>) {
        match written {
            Sql::Collate { expr, collation } if self.dialect == Dialect::DuckDb => (expr, Some(collation)),
            Sql::Nested(inner) if self.collation(inner).1.is_some() => self.collation(inner),
            other => (other, None),
        }
    }

    /// Values that are compared with each other, under the collation that any of them names.
    pub(super) fn operands<'e>(&self, written: impl IntoIterator<Item = &'e Sql>, scope: &Scope) -> Result<Vec<Typed>> {
        let (plain, named): (Vec<_>, Vec<_>) = written.into_iter().map(|operand| self.collation(operand)).unzip();
        let mut named = named.into_iter().flatten().unique_by(|name| name.to_string().to_lowercase());
        match (named.next(), named.next()) {
            (None, _) => self.exprs(plain, scope),
            (Some(name), None) => {
                plain.into_iter().map(|operand| self.collated(self.expr(operand, scope)?, name)).collect()
            }
            (Some(one), Some(other)) => Err(Error::query(format!("cannot mix the collations `{one}` and `{other}`"))),
        }
    }

    /// A key of an aggregate's or a window's `order by`.
    pub(super) fn order_value(&self, written: &Sql, scope: &Scope) -> Result<Typed> {
        Ok(self.operands([written], scope)?.remove(0))
    }

    /// The arguments of a function that looks for one in the other, if either names a collation.
    pub(super) fn searched(&self, name: &str, args: &[FunctionArg], scope: &Scope) -> Result<Option<Vec<Typed>>> {
        let Some((Some(whole), Some(part))) = args.iter().map(positional).collect_tuple() else { return Ok(None) };
        let named = [self.collation(whole).1, self.collation(part).1];
        if named == [None, None] || !SEARCHES.contains(&name) {
            return Ok(None);
        }
        if let [None, Some(collation)] = named
            && let list @ Typed { data_type: DataType::List(_), .. } = self.expr(whole, scope)?
        {
            let list = list.map_items(|item| self.collated(item, collation))?;
            return Ok(Some(vec![list, self.order_value(part, scope)?]));
        }
        self.operands([whole, part], scope).map(Some)
    }

    /// Text that compares byte by byte as a value does under a collation.
    pub(super) fn collated(&self, value: Typed, collation: &ObjectName) -> Result<Typed> {
        if value.data_type != TEXT && !value.data_type.is_null() {
            return Err(unsupported("a collation on anything but text"));
        }
        let name = collation.0.iter().filter_map(|part| Some(part.as_ident()?.value.to_lowercase())).join(".");
        name.split('.').try_fold(value, |value, part| match part {
            "binary" | "c" | "posix" => Ok(value),
            "nocase" => self.apply("lower", vec![value]),
            "noaccent" => self.apply("strip_accents", vec![value]),
            "nfc" => self.apply("nfc_normalize", vec![value]),
            _ => Err(unsupported(format!("the collation `{part}`")).with_hint("use `nocase`, `noaccent` or `nfc`")),
        })
    }
}
