//! Signs that an incremental model is losing rows. They never fail a build, and never change what it writes.
//!
//! Statistics raise a suspicion. Rows are read only then, to rule out a false alarm.

mod late;
mod lookback;
mod lost_files;
mod partition;
mod sql_change;

pub use self::lookback::Lookback;
pub use self::lost_files::lost_files;
pub use self::sql_change::{is_sql_stale, record_sql, stale_sql, vouch};
