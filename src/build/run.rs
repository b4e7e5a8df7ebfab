//! One node's build: its hooks around [`decide`] and [`execute`], and then one commit.

use super::decide::{Content, decide};
use super::execute::{Executed, execute};
use super::model::Model;
use crate::Result;
use crate::commit::{Built, Publish, TableWrite, finish, retry};
use crate::engine::Session;

pub(crate) async fn build(model: &Model<'_>, content: Content<'_>) -> Result<Built> {
    let notices = model.run_alone(&model.hooks.before_begin).await?;
    // The winner of a race may have moved the watermark or made the table, so each attempt decides afresh.
    let mut built = retry(|attempt| async move {
        let _turn = model.take_turn(attempt).await;
        let (mut session, mut write) = model.begin(attempt).await?;
        let staged = model.connection.unless_cancelled(stage(model, content, &mut session, &mut write)).await;
        commit(&mut session, write, staged).await
    })
    .await?;
    built.notices.extend(notices);
    model.after_commit(&mut built).await?;
    Ok(built)
}

/// Stages the node's rows, and the hooks that join their commit.
pub async fn stage(
    model: &Model<'_>,
    content: Content<'_>,
    session: &mut Session,
    write: &mut TableWrite,
) -> Result<Executed> {
    let (mut pass, hooks) = (content.pass(model, write)?, &model.hooks);
    let (before, after) = match content {
        Content::Batch(batch) => (batch.is_first.then_some(&hooks.before), batch.is_last.then_some(&hooks.after)),
        _ => (Some(&hooks.before), Some(&hooks.after)),
    };
    // dbt renders a model's query before it runs the model's hooks.
    let has_query = !matches!(content, Content::Rows(_));
    let mut query = has_query.then(|| model.render(session, write, None, pass)).transpose()?;
    model.run_hooks(session, write, before.map_or(&[], Vec::as_slice), pass).await?;
    if has_query {
        model.run_hooks(session, write, &hooks.header, pass).await?;
    }
    // A hook may have dropped the table.
    if pass.is_incremental && !model.has_table(write) {
        (pass.is_incremental, query) = (false, None);
    }

    let plan = decide(model, content, (pass, query), session, write).await?;
    let pass = plan.pass;
    let executed = execute(plan, model, session, write).await?;
    model.end(session, write, after.map_or(&[], Vec::as_slice), pass).await?;
    if let Some(operation) = executed.operation {
        write.record(session, operation, &model.recorded_fingerprint());
    }
    Ok(executed)
}

/// Publishes what [`stage`] gave, or removes it.
pub async fn commit(session: &mut Session, write: TableWrite, staged: Result<Executed>) -> Result<Publish<Built>> {
    match staged {
        Ok(Executed { action, reason, late, .. }) => {
            Ok(finish(session, write, Ok(())).await?.map(|built| Built { action, reason, late, ..built }))
        }
        Err(error) => finish(session, write, Err(error)).await,
    }
}
