//! Source files that the last build read, and that have since gone or been written again.

use itertools::Itertools;

use crate::commit::write::Job;
use incx_storage::format::Input;

/// For a batch, which leaves the rows of such files in the table. `name` selects the model.
pub fn check_files(job: &mut Job, name: &str) {
    let notices = losses(job, true).into_iter().map(|losses| {
        format!(
            "{losses}; the table may keep rows that a `--full-refresh` would lose, or lack corrections; compare with \
             `incx verify --select {name}`"
        )
    });
    job.notices.extend(notices);
}

/// For a build that follows all of a source's rows, to which a rewritten file is no loss.
pub fn check_files_in_full(job: &mut Job) {
    let notices = losses(job, false).into_iter().map(|losses| format!("{losses}; this build does without their rows"));
    job.notices.extend(notices);
}

/// What became of the files of each source that has lost any.
fn losses(job: &Job, with_rewritten: bool) -> Vec<String> {
    let Some(table) = job.existing.as_ref().filter(|_| job.session.engine.resources.tuning.notices) else {
        return Vec::new();
    };
    let of_inputs = job.session.catalog.datasets().filter_map(|input| {
        let (Input::Files(then), Input::Files(now)) = (table.state.inputs.0.get(&input.name)?, &*input.state) else {
            return None;
        };
        let changed = then.iter().filter(|(path, identity)| now.get(*path) != Some(identity)).map(|(path, _)| path);
        let (written, gone): (Vec<_>, Vec<_>) = changed.partition(|path| now.contains_key(*path));
        let no_rows = input.files.iter().filter(|file| file.rows == 0).map(|file| file.path()).collect_vec();
        let (emptied, rewritten): (Vec<_>, Vec<_>) = written.into_iter().partition(|path| no_rows.contains(path));
        let fates = [(gone, "gone"), (emptied, "emptied")].into_iter();
        let fates = fates.chain(with_rewritten.then_some((rewritten, "rewritten")));
        let mut fates = fates.filter_map(|(paths, fate)| match paths[..] {
            [] => None,
            [only] => Some(format!("`{only}` is {fate}")),
            [first, ..] => Some(format!("`{first}` and {} more file(s) are {fate}", paths.len() - 1)),
        });
        let fates = fates.join(", and ");
        (!fates.is_empty()).then(|| format!("a source has lost files that the last build read: {fates}"))
    });
    of_inputs.collect()
}
