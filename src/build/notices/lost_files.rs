//! Source files that the last build read, and that have since gone or been written again.

use itertools::Itertools;

use crate::build::model::Pass;
use crate::commit::TableWrite;
use crate::engine::Session;
use incx_storage::format::Input;

/// A notice for each source that has lost files. `name` selects the model.
///
/// A batch leaves the rows of such files in the table. A full build follows the source, so a rewritten file is no loss.
pub fn lost_files(session: &Session, write: &TableWrite, name: &str, pass: Pass) -> Vec<String> {
    let effect = match pass.is_incremental {
        true => format!(
            "the table may keep rows that a `--full-refresh` would lose, or lack corrections; compare with \
             `incx verify --select {name}`"
        ),
        false => "this build does without their rows".to_owned(),
    };
    let inputs = session.catalog.datasets().filter(|_| session.engine.resources.tuning.notices);
    let of_inputs = inputs.filter_map(|input| {
        let (Input::Files(then), Input::Files(now)) = (write.state().inputs.0.get(&input.name)?, &*input.state) else {
            return None;
        };
        let changed = then.iter().filter(|(path, identity)| now.get(*path) != Some(identity)).map(|(path, _)| path);
        let (written, gone): (Vec<_>, Vec<_>) = changed.partition(|path| now.contains_key(*path));
        let no_rows = input.files.iter().filter(|file| file.rows == 0).map(|file| file.path()).collect_vec();
        let (emptied, rewritten): (Vec<_>, Vec<_>) = written.into_iter().partition(|path| no_rows.contains(path));
        let fates = [(gone, "gone"), (emptied, "emptied")].into_iter();
        let fates = fates.chain(pass.is_incremental.then_some((rewritten, "rewritten")));
        let mut fates = fates.filter_map(|(paths, fate)| match paths[..] {
            [] => None,
            [only] => Some(format!("`{only}` is {fate}")),
            [first, ..] => Some(format!("`{first}` and {} more file(s) are {fate}", paths.len() - 1)),
        });
        let fates = fates.join(", and ");
        (!fates.is_empty()).then(|| format!("a source has lost files that the last build read: {fates}; {effect}"))
    });
    of_inputs.collect()
}
