//! The constraints of DuckDB's `create table`. A statement that writes rows looks for a breach before they are published.

use futures::TryStreamExt;
use itertools::Itertools;

use super::work::Work;
use crate::{Error, Result};
use incx_storage::format::{Constraint, Dialect, RelationName};

impl Work<'_> {
    /// Checks a table as it is staged. All its rows are read, in the columns that a constraint names.
    pub async fn check_constraints(&mut self, name: &RelationName) -> Result<()> {
        let table = self.write(name).await?.transaction.snapshot();
        let Some(schema) = table.state.schema().filter(|schema| !schema.constraints.is_empty()) else { return Ok(()) };
        self.session.catalog.pin(&table);
        let own = std::mem::replace(&mut self.session.scope.dialect, Dialect::DuckDb);
        let checked = async {
            for constraint in &schema.constraints {
                let sql = format!("select 1 from {} {} limit 1", name.quoted(), breaches(constraint));
                let rows = self.session.stream(&sql.as_str().into()).await;
                let rows =
                    rows.map_err(|error| error.at_sql(None).context(format!("the constraint `{constraint}`")))?;
                if !rows.try_all(|batch| std::future::ready(batch.num_rows() == 0)).await? {
                    return Err(Error::data(format!("a row of `{name}` would break the constraint `{constraint}`")));
                }
            }
            Ok(())
        };
        let checked = checked.await;
        self.session.scope.dialect = own;
        checked
    }
}

/// The clauses of a query that has a row if a constraint is broken.
fn breaches(constraint: &Constraint) -> String {
    let (key, is_primary) = match constraint {
        Constraint::Check(condition) => return format!("where not ({condition}\n)"),
        Constraint::Unique(key) => (key, false),
        Constraint::PrimaryKey(key) => (key, true),
    };
    let key = key.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\""))).collect_vec();
    let has_null = key.iter().map(|name| format!("{name} is null")).join(" or ");
    format!("group by {} having case when {has_null} then {is_primary} else count(*) > 1 end", key.join(", "))
}
