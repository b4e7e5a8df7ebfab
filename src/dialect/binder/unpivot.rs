//! `unpivot`: the named columns go into lists, which are unnested side by side, so the input is read once.

use datafusion::common::{Column, UnnestOptions};
use datafusion::functions_nested::make_array::make_array_udf;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident};
use datafusion::sql::sqlparser::ast::{ExprWithAlias, NullInclusion, TableFactor};
use itertools::Itertools;

use super::arguments::parts;
use super::from::Qualifiers;
use super::nodes::{build, project};
use super::scope::{Output, Scope};
use super::select_list::default_name;
use super::{Binder, Relation};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::unify::unify_results;
use crate::dialect::refusal::locate;
use crate::dialect::types::TEXT;
use crate::{Error, Result};
use incx_storage::format::Dialect;

impl Binder<'_> {
    pub(super) fn unpivot(&self, factor: &TableFactor, outer: Option<&Scope>) -> Result<Relation> {
        let TableFactor::Unpivot { table, value, name, columns, null_inclusion, .. } = factor else {
            return Err(Error::internal("only `pivot` and `unpivot` come here"));
        };
        let source = self.table(table, &mut Qualifiers::around(outer), outer)?;
        let scope = &Scope { inputs: &source.inputs, outer, ..Scope::default() };
        let width = parts(value).len();
        let mut lists = vec![Vec::new(); 1 + width];
        for item in columns {
            for row in self.unpivoted(item, scope)? {
                if row.len() != 1 + width {
                    let error = Error::query(format!("each item of the unpivot needs {width} columns"));
                    return Err(locate(error, &item.expr));
                }
                lists.iter_mut().zip(row).for_each(|(list, value)| list.push(value));
            }
        }
        let used = lists.iter().flatten().flat_map(|value| value.expr.column_refs()).collect();
        let kept = source.inputs.iter().filter(|input| input.value.expr.column_refs().is_disjoint(&used));
        let (mut exprs, mut names): (Vec<_>, Vec<_>) = kept.map(|at| (at.value.expr.clone(), at.name.clone())).unzip();
        let mut inner = (0..names.len()).map(|_| self.make_up("kept")).collect_vec();
        for list in lists {
            let types = list.iter().map(|value| &value.data_type).filter(|kind| !kind.is_null());
            if !types.map(|kind| *kind == TEXT).all_equal() {
                let error = Error::query("cannot unpivot text with other types");
                return Err(error.with_hint("cast the columns to one type"));
            }
            let values = unify_results(list, self.dialect)?.into_iter().map(|value| value.expr);
            exprs.push(make_array_udf().call(values.collect()));
            inner.push(self.make_up("list"));
        }
        let unnested = inner[names.len()..].iter().map(Column::new_unqualified).collect();
        let mut rows = LogicalPlanBuilder::from(project(source.plan, exprs, &inner)?)
            .unnest_columns_with_options(unnested, UnnestOptions::new());
        if *null_inclusion != Some(NullInclusion::IncludeNulls) {
            for value in &inner[names.len() + 1..] {
                rows = rows.and_then(|rows| rows.filter(Expr::is_not_null(ident(value))));
            }
        }
        names.push(name.value.clone());
        names.extend(parts(value).iter().map(default_name));
        Ok(Relation { plan: project(build(rows)?, inner.iter().map(ident), &names)?, names })
    }

    /// The rows that one item makes: each is a name, and then values.
    fn unpivoted(&self, item: &ExprWithAlias, scope: &Scope) -> Result<Vec<Vec<Typed>>> {
        let rows = match self.each_column(&item.expr, None, scope)? {
            Some(columns) => columns.into_iter().map(|column| vec![column]).collect(),
            None => {
                let output = |written| {
                    let value = self.expr(written, scope)?;
                    let read = value.expr.column_refs();
                    let input = scope.inputs.iter().find(|input| !input.value.expr.column_refs().is_disjoint(&read));
                    Ok(Output { name: input.map_or_else(|| default_name(written), |input| input.name.clone()), value })
                };
                vec![parts(&item.expr).iter().map(output).collect::<Result<Vec<_>>>()?]
            }
        };
        let row = |columns: Vec<Output>| {
            let own = || columns.iter().map(|column| &column.name).join("_");
            let mut name = item.alias.as_ref().map_or_else(own, |alias| alias.value.clone());
            // Snowflake keeps a name in upper case unless it is written in quotes.
            let written = item.alias.as_ref().map_or_else(|| item.expr.to_string(), ToString::to_string);
            if self.dialect == Dialect::Snowflake && !written.contains(['"', '\'']) {
                name = name.to_uppercase();
            }
            std::iter::once(Typed::text(&name)).chain(columns.into_iter().map(|column| column.value)).collect()
        };
        Ok(rows.into_iter().map(row).collect())
    }
}
