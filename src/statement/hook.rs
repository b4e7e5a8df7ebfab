//! A job lends its table to a connection, so that hooks and Jinja read the staged rows and join the job's commit.

use super::Connection;
use super::staged::{Draft, Home};
use crate::Result;
use crate::commit::write::Job;
use incx_storage::format::{Operation, Query};

impl Job {
    /// Calls `work`, during which the connection's statements read the job's table as staged, and join its commit.
    pub fn lend<T>(&mut self, connection: &Connection, work: impl FnOnce() -> T) -> T {
        self.hand_over(connection);
        let outcome = work();
        self.take_back(connection);
        outcome
    }

    /// Runs a hook. Its statements on the job's own table join the job's commit, and others commit by themselves.
    pub async fn run_hook(&mut self, connection: &Connection, hook: &Query) -> Result<()> {
        self.hand_over(connection);
        let notices = async {
            let mut executed = connection.execute(hook).await?;
            executed.drain().await.map(|()| executed.notices)
        };
        let notices = notices.await;
        self.take_back(connection);
        self.notices.extend(notices?);
        Ok(())
    }

    fn hand_over(&self, connection: &Connection) {
        let mut draft = Draft::resume(self.transaction.clone(), self.base.clone(), Home::Job);
        draft.set_dialect(self.session.scope.dialect);
        connection.shared.lock().lent = Some(draft);
    }

    fn take_back(&mut self, connection: &Connection) {
        let mut shared = connection.shared.lock();
        let catalog = &mut self.session.catalog;
        self.session.scope.time_zone = shared.scope.time_zone;
        shared.temporary.values().for_each(|table| catalog.pin(table));
        self.session.scope.namespace.clone_from(&shared.scope.namespace);
        let Some(draft) = shared.lent.take() else { return };
        let Some(operation) = draft.operation else { return };
        let table = draft.transaction.snapshot();
        catalog.pin(&table);
        if matches!(operation, Operation::Replace | Operation::View | Operation::Drop | Operation::Clone) {
            self.loaded.clone_from(&table.state.origin.complete_windows);
        }
        self.existing = Some(table).filter(|table| !table.state.is_dropped());
        (self.transaction, self.coverage) = (draft.transaction, None);
        self.hook_rows += draft.rows;
        self.written = (self.written.0 + draft.written.0, self.written.1 + draft.written.1);
    }
}
