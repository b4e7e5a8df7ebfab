//! Source files that an incremental model has rows from, and that have since gone or been written again.

use itertools::Itertools;

use crate::format::Input;
use crate::materialize::job::Job;

/// Adds a notice for each such source to the job. `name` selects the model.
pub fn check_files(job: &mut Job, name: &str) {
    let Some(table) = job.existing.as_ref().filter(|_| job.session.engine.resources.tuning.notices) else { return };
    for input in job.session.catalog.datasets() {
        let (Some(Input::Files(then)), Input::Files(now)) = (table.state.inputs.0.get(&input.name), &*input.state)
        else {
            continue;
        };
        let changed = then.iter().filter(|(path, identity)| now.get(*path) != Some(identity)).map(|(path, _)| path);
        let (written, gone): (Vec<_>, Vec<_>) = changed.partition(|path| now.contains_key(*path));
        let no_rows = input.files.iter().filter(|file| file.rows == 0).map(|file| file.path()).collect_vec();
        let (emptied, rewritten): (Vec<_>, Vec<_>) = written.into_iter().partition(|path| no_rows.contains(path));
        let losses = [(gone, "gone"), (emptied, "emptied"), (rewritten, "rewritten")];
        let mut losses = losses.iter().filter_map(|(paths, fate)| match paths[..] {
            [] => None,
            [only] => Some(format!("`{only}` is {fate}")),
            [first, ..] => Some(format!("`{first}` and {} more file(s) are {fate}", paths.len() - 1)),
        });
        let losses = losses.join(", and ");
        if !losses.is_empty() {
            job.notices.push(format!(
                "a source has lost files that the last build read: {losses}; the table may keep rows that a \
                 `--full-refresh` would lose, or lack corrections; compare with `incx verify --select {name}`"
            ));
        }
    }
}
