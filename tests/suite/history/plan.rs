//! `incx plan` and the build that follows it must agree.

use incx::run::Outcome;
use incx::{Action, ErrorKind, Forecast};

use crate::{Checked, same};

pub fn check(planned: &incx::Result<Forecast>, outcome: &Outcome) -> Checked {
    let (plan, built) = match (planned, outcome) {
        (Ok(plan), Outcome::Built(built)) => (plan, built),
        (Err(planned), Outcome::Error(met)) => return same(planned.to_string(), met.to_string()),
        // A fault in the rows themselves shows only once they are read.
        (Ok(_), Outcome::Error(met)) if met.kind() == ErrorKind::Data => return Ok(()),
        _ => return Err(format!("planned {planned:?}\nand got {outcome:?}").into()),
    };
    same(plan.action, built.action)?;
    same(&plan.reason, built.reason.as_ref().unwrap_or(&plan.reason))?;

    // Only the rows tell whether a batch replaced all that other SQL had built, or was empty for a NULL watermark.
    let is_decided = |notice: &&String| !notice.contains("SQL has changed") && !notice.contains("no row was loaded");
    let [said, done] = [&plan.notices, &built.notices].map(|all| all.iter().filter(is_decided).collect::<Vec<_>>());
    same(said, done)?;

    // Skipped files are read after all if a new row has a stored key, but pruned ones never are.
    let unpruned: u64 = plan.inputs.iter().map(|input| input.read.files + input.skipped.files).sum();
    let is_bounded = matches!(plan.action, Action::Full | Action::Incremental);
    if is_bounded && built.input_files.read > unpruned {
        return Err(format!("planned {plan:?}\nand read more: {built:?}").into());
    }
    Ok(())
}
