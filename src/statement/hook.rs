//! A build lends its write to a connection, so that hooks and Jinja read the staged rows and join the build's commit.

use super::Connection;
use crate::Result;
use crate::commit::TableWrite;
use crate::engine::Session;
use incx_storage::format::Query;

impl Connection {
    /// Calls `work`, during which statements read the table as it is staged, and add to the write.
    pub(crate) fn borrowing<T>(&self, session: &mut Session, write: &mut TableWrite, work: impl FnOnce() -> T) -> T {
        self.borrow(session, write);
        let outcome = work();
        self.give_back(session, write);
        outcome
    }

    /// Runs a hook. Its statements on the written table join that write, and others are committed to the session's engine.
    pub(crate) async fn run_hook(&self, session: &mut Session, write: &mut TableWrite, hook: &Query) -> Result<()> {
        self.borrow(session, write);
        let notices = self.run_to_end(hook).await;
        self.give_back(session, write);
        write.notices.extend(notices?);
        Ok(())
    }

    fn borrow(&self, session: &Session, write: &TableWrite) {
        let mut lent = write.clone();
        lent.operation = None;
        if lent.state().origin.dialect != session.scope.dialect {
            lent.transaction.origin().dialect = session.scope.dialect;
        }
        let mut shared = self.shared.lock();
        (shared.lent, shared.lent_engine) = (Some(lent), Some(session.engine.clone()));
    }

    /// The build's session also learns of temporary tables, `use` and `set timezone`.
    fn give_back(&self, session: &mut Session, write: &mut TableWrite) {
        let mut shared = self.shared.lock();
        shared.lent_engine = None;
        session.scope.time_zone = shared.scope.time_zone;
        session.scope.namespace.clone_from(&shared.scope.namespace);
        shared.temporary.values().for_each(|table| session.catalog.pin(table));
        if let Some(changed) = shared.lent.take().filter(|lent| lent.operation.is_some()) {
            session.catalog.pin(&changed.transaction.snapshot());
            *write = changed;
        }
    }
}
