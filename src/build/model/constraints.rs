//! No build commits a table that breaks its constraints.
//!
//! The writer checks the build's own rows. The others are read back: those of hooks, and the stored ones unless the
//! table's fingerprint ends in the seal of these same constraints. Any statement on the table removes that seal.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use futures::TryStreamExt;
use itertools::Itertools;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_128;

use super::Model;
use super::unique_keys::unsound_keys;
use crate::commit::TableWrite;
use crate::engine::{FormulaBinder, Session};
use crate::scan::Dataset;
use crate::write::Checks;
use crate::{Error, Result};
use incx_dbt::project::Contract;
use incx_storage::format::DataFile;

pub struct Constraints<'a> {
    contract: Option<&'a Contract>,
    indexes: &'a [Vec<String>],
}

impl<'a> Constraints<'a> {
    pub fn of(model: &'a Model<'_>) -> Self {
        Self { contract: model.contract.as_ref(), indexes: &model.unique_indexes }
    }

    /// What the fingerprint of a table ends in, once all its rows are known to meet them.
    pub fn seal(&self) -> Option<String> {
        let has_any = self.contract.is_some() || !self.indexes.is_empty();
        has_any.then(|| format!("+{:032x}", xxh3_128(json!([self.contract, self.indexes]).to_string().as_bytes())))
    }

    /// Checks the table as the build has staged it.
    pub async fn check_build(&self, session: &mut Session, write: &TableWrite, checks: Option<&Checks>) -> Result<()> {
        let Some(seal) = self.seal() else { return Ok(()) };
        let is_sealed = write.base().is_some_and(|base| base.state.origin.fingerprint.ends_with(&seal));
        let committed = write.state().version;
        if !is_sealed {
            let checked = check_rows(session, write, checks, |file| file.added <= committed).await;
            checked.map_err(|error| error.context("in the rows that are stored already"))?;
        }
        if !is_sealed || write.rows.inserted + write.rows.updated > 0 {
            self.check_unique(session, write, is_sealed).await?;
        }
        Ok(())
    }

    /// Checks what hooks have written to the table.
    pub async fn check_hooks(&self, session: &mut Session, write: &TableWrite, checks: Option<&Checks>) -> Result<()> {
        if write.statement_rows.inserted + write.statement_rows.updated == 0 {
            return Ok(());
        }
        let committed = write.state().version;
        let checked = async {
            check_rows(session, write, checks, |file| file.added > committed).await?;
            self.check_unique(session, write, false).await
        };
        checked.await.map_err(|error| error.context("after the hooks"))
    }

    /// Reads the keys of the whole table, unless the stored ones are sealed and an upsert has proved the new ones distinct.
    async fn check_unique(&self, session: &mut Session, write: &TableWrite, is_sealed: bool) -> Result<()> {
        let promised = self.contract.into_iter().flat_map(|contract| &contract.unique).map(|key| ("contract", key));
        for (config, key) in promised.chain(self.indexes.iter().map(|key| ("indexes", key))).collect_vec() {
            let table = write.stored(session);
            let state = &table.snapshot.state;
            let Some(schema) = state.schema() else { continue };
            let only =
                key.iter().exactly_one().ok().and_then(|name| schema.position(name)).map(|at| schema.columns[at].id);
            let is_proven =
                |file: &DataFile| if file.added <= state.version { is_sealed } else { file.distinct == only };
            if only.is_some() && state.files.iter().all(|file| is_proven(file)) {
                continue;
            }
            let (mut binder, mut parts) = (FormulaBinder::new(session, schema)?, Vec::new());
            for text in key {
                parts.extend(binder.expressions(config, text).await?);
            }
            let mut rows = scan(table.dataset.clone())?;
            for part in &parts {
                rows = rows.filter(part.clone().is_not_null())?;
            }
            let named = parts.into_iter().enumerate().map(|(at, part)| Expr::alias(part, format!("key_{at}")));
            if let Some(keys) = unsound_keys(session, rows.project(named)?).await? {
                let key = key.join(", ");
                return Err(Error::data(format!("the `{config}` makes ({key}) unique, and several rows have {keys}"))
                    .with_hint("keep one row for each key, or change the model's constraints"));
            }
        }
        Ok(())
    }
}

/// Applies the checks to the live rows of some of the table's files. Only the columns that they name are read.
async fn check_rows(
    session: &mut Session,
    write: &TableWrite,
    checks: Option<&Checks>,
    is_wanted: impl Fn(&DataFile) -> bool,
) -> Result<()> {
    let Some(checks) = checks else { return Ok(()) };
    let table = write.stored(session);
    let files = table.dataset.keeping(|file| file.stored().is_some_and(&is_wanted));
    let Some(schema) = table.snapshot.state.schema().filter(|_| !files.files.is_empty()) else { return Ok(()) };
    let named = checks.conditions.iter().flat_map(|(_, condition)| &condition.columns);
    let named = named.filter_map(|&at| schema.position(&checks.columns.columns[at].name));
    let columns = [0].into_iter().chain(named).unique().collect_vec();
    let plan = session.state.optimize(&scan(files)?.select(columns)?.build()?)?;
    let mut rows = session.execute(&plan).await?;
    while let Some(batch) = rows.try_next().await? {
        checks.apply(&batch)?;
    }
    Ok(())
}

fn scan(rows: Dataset) -> Result<LogicalPlanBuilder> {
    Ok(LogicalPlanBuilder::scan("staged", provider_as_source(Arc::new(rows)), None)?)
}
