//! Finds the keys that do not tell rows apart.

use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, col, lit};
use futures::TryStreamExt;
use itertools::Itertools;

use crate::Result;
use crate::engine::Session;
use incx_storage::time::{map_batch, printed};

const SHOWN: usize = 5;

/// A few of the keys that are repeated or wholly NULL, for a message. The plan's columns are the key.
pub async fn unsound_keys(session: &Session, keys: LogicalPlanBuilder) -> Result<Option<String>> {
    let parts = keys.schema().columns().into_iter().map(Expr::Column).collect_vec();
    let is_null = parts.iter().cloned().map(Expr::is_null).reduce(Expr::and).unwrap_or(lit(false));
    let counted = keys.aggregate(parts.clone(), [count(lit(1)).alias("dbt_rows")])?;
    let unsound = counted.filter(col("dbt_rows").gt(lit(1_i64)).or(is_null))?.project(parts.clone())?;
    let first = unsound.sort_by(parts)?.limit(0, Some(SHOWN + 1))?.build()?;
    let batches: Vec<_> = session.execute(&session.state.optimize(&first)?).await?.try_collect().await?;
    let (options, mut shown) = (FormatOptions::new().with_null("NULL"), Vec::new());
    for batch in &batches {
        let batch = map_batch(batch, printed)?;
        let parts: Vec<_> = batch.columns().iter().map(|part| ArrayFormatter::try_new(part, &options)).try_collect()?;
        let key = |row| parts.iter().map(|part| part.value(row)).join(", ");
        shown.extend(
            (0..batch.num_rows()).map(|row| if parts.len() > 1 { format!("({})", key(row)) } else { key(row) }),
        );
    }
    let more = if shown.len() > SHOWN { " and more" } else { "" };
    Ok((!shown.is_empty()).then(|| format!("{}{more}", shown.iter().take(SHOWN).join(", "))))
}
