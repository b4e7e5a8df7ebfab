//! `incx load`: files' rows join a table exactly once.
//!
//! The files are recorded in the commit that adds their rows, so the two cannot part. A file is known by its content.
//! Its path spares reading it again, tells a file that has changed from a new one, and the next of a series from a copy.

mod widen;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use futures::TryStreamExt;
use futures::lock::Mutex;
use itertools::Itertools;
use regex::Regex;

use super::work::private_folder;
use crate::commit::{Attempt, Built, Columns, Publish, TableWrite, begin, finish, retry};
use crate::dialect::parse_type;
use crate::engine::{Engine, Progress, Scope, Session};
use crate::scan::{FileFormat, FileSet, Found, Source};
use crate::write::Conform;
use crate::{Error, Result, TimeZone};
use incx_dbt::project::OnSchemaChange;
use incx_storage::format::{Definition, Dialect, LoadedFile, Operation, RelationName, TableSchema};

/// The name of the file that holds a stream.
const STREAM: &str = "standard input";

/// The files to load, and how.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Paths, URLs or globs.
    pub files: Vec<String>,
    /// Where relative paths start. The default is the current folder.
    pub base_dir: PathBuf,
    /// The default is what the files' names end in.
    pub format: Option<FileFormat>,
    /// The named arguments of `read_csv` and its kin, such as `("delim", ";")`.
    pub options: Vec<(String, String)>,
    /// Columns or expressions to cluster rows by. The default is the table's own.
    pub cluster_by: Vec<String>,
    /// The dialect of `cluster_by`. In Snowflake's, a new column of timestamps keeps their offsets.
    pub dialect: Dialect,
    /// The zone of text that has no offset and goes to a column of instants.
    pub time_zone: TimeZone,
    /// What to do with a file that was loaded, and has other content now.
    pub on_change: OnChange,
    /// Loads a file even if one with the same content was loaded from another path.
    pub load_copies: bool,
}

/// What to do with a file that has changed since it was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum OnChange {
    /// Load nothing
    #[default]
    Error,
    /// Leave the file out
    Skip,
    /// Add all its rows beside those that it gave before
    Append,
}

/// What a load did.
#[derive(Clone, Debug)]
pub struct LoadReport {
    /// The commit, unless there was nothing to record.
    pub built: Option<Built>,
    /// The files whose rows were added.
    pub files_loaded: u64,
    /// The files that were left out.
    pub files_skipped: u64,
    /// Why files that are not on record as they are were left out.
    pub notices: Vec<String>,
}

/// Which of the files to load.
#[derive(Default)]
struct Sorted {
    new: Vec<Found>,
    /// Also for files that were touched or moved, so that they need not be read again.
    records: Vec<Arc<LoadedFile>>,
    copies: Vec<String>,
    changed: Vec<String>,
}

impl Engine {
    /// Adds the rows of the files that the table has not loaded yet, in one commit. It creates the table and any new
    /// columns. After an error, nothing has been loaded.
    pub async fn load(&self, table: &RelationName, options: &LoadOptions) -> Result<LoadReport> {
        let found = Found::all(&options.files, &options.base_dir, &self.lake).await?;
        self.load_found(table, options, found.into_iter().unique_by(|found| found.file.place.to_string()).collect())
            .await
    }

    /// Loads a stream, such as standard input, in place of `options.files`. It needs a `format`. Like a copied file, a
    /// stream whose content has been loaded before is left out.
    pub async fn load_stream(
        &self,
        table: &RelationName,
        mut stream: impl Read + Send + 'static,
        options: &LoadOptions,
    ) -> Result<LoadReport> {
        if options.format.is_none() {
            return Err(Error::project(format!("cannot tell the format of {STREAM}")).with_hint("give `--format`"));
        }
        // Its types are found from all of it before a row is read.
        let failed = |error| Error::storage(format!("cannot keep {STREAM} in a temporary file: {error}"));
        let (folder, _janitor) = private_folder().map_err(failed)?;
        let mut file = std::fs::File::create(folder.path().join(STREAM)).map_err(failed)?;
        tokio::task::spawn_blocking(move || std::io::copy(&mut stream, &mut file)).await?.map_err(failed)?;
        let options =
            LoadOptions { files: vec![STREAM.to_owned()], base_dir: folder.path().to_owned(), ..options.clone() };
        let found = Found::all(&options.files, &options.base_dir, &self.lake).await?;
        let loaded = self.load_found(table, &options, found).await;
        loaded.map_err(|error| error.without(&format!("{}/", folder.path().display())))
    }

    async fn load_found(&self, table: &RelationName, options: &LoadOptions, found: Vec<Found>) -> Result<LoadReport> {
        let files = FileSet {
            format: options.format.map_or_else(|| format_of(&found), Ok)?,
            patterns: &options.files,
            options: &options.options,
            base_dir: &options.base_dir,
            parse_type: |name| parse_type(name, Dialect::DuckDb),
            time_zone: options.time_zone,
            keeps_offsets: options.dialect == Dialect::Snowflake,
        };
        let contents = Mutex::default();
        retry(|attempt| self.load_once(table, options, (&files, &found), &contents, attempt)).await
    }

    /// `contents` keeps the hashes of the files from one attempt to the next, by their places in `found`.
    async fn load_once(
        &self,
        table: &RelationName,
        options: &LoadOptions,
        (files, found): (&FileSet<'_>, &[Found]),
        contents: &Mutex<HashMap<usize, String>>,
        attempt: Attempt,
    ) -> Result<Publish<LoadReport>> {
        let scope = Scope { dialect: options.dialect, ..Scope::default() };
        let (mut session, mut write) = begin(self, &scope, table, Progress::default(), attempt).await?;
        let (loaded, mut contents) = (write.state().loaded.clone(), contents.lock().await);
        let unknown = not_on_record(found, &loaded, options);
        let unread = unknown.iter().filter(|at| !contents.contains_key(*at)).copied().collect_vec();
        let digests = files.digests(unread.iter().map(|&at| found[at].clone()).collect()).await?;
        contents.extend(unread.into_iter().zip(digests));
        let unknown = unknown.iter().map(|at| (&found[*at], contents[at].clone())).collect();
        let Sorted { new, records, copies, changed } = sort(unknown, found, &loaded, options)?;
        let report = LoadReport {
            built: None,
            files_loaded: new.len() as u64,
            files_skipped: (found.len() - new.len()) as u64,
            notices: [summary(copies), summary(changed)].concat(),
        };
        // Unless a moved file's new path is recorded, it would pass for a new file once it changed.
        if new.is_empty() && records.iter().all(|file| !file.copy) {
            return Ok(Publish::Done(report));
        }
        write.transaction.set_loaded([loaded, records].concat());
        let staged = stage(&mut session, &mut write, files, &new, &options.cluster_by).await;
        write.record(&session, Operation::Load, "");
        Ok(finish(&mut session, write, staged).await?.map(|built| LoadReport { built: Some(built), ..report }))
    }
}

fn format_of(found: &[Found]) -> Result<FileFormat> {
    let hint = "give `--format`, or load each format by itself";
    let formats = found.iter().map(|Found { written, .. }| {
        FileFormat::of_path(written)
            .ok_or_else(|| Error::project(format!("cannot tell the format of `{written}`")).with_hint(hint))
    });
    let only = formats.process_results(|formats| formats.dedup().collect_vec())?;
    only.into_iter().exactly_one().map_err(|_| Error::project("the files must have one format").with_hint(hint))
}

/// The places in `found` of the files whose content is not known without reading them.
fn not_on_record(found: &[Found], loaded: &[Arc<LoadedFile>], options: &LoadOptions) -> Vec<usize> {
    let settled = loaded.iter().filter(|file| !(file.copy && options.load_copies));
    let identities: HashMap<_, _> = settled.map(|file| (&file.path, &file.identity)).collect();
    found.iter().positions(|it| identities.get(&it.file.place.to_string()) != Some(&&it.file.identity)).collect()
}

/// Judges some of the `listed` files, each with a hash of its content, by the record and by the ones before them.
fn sort(
    files: Vec<(&Found, String)>,
    listed: &[Found],
    loaded: &[Arc<LoadedFile>],
    options: &LoadOptions,
) -> Result<Sorted> {
    let contents_at = loaded.iter().map(|file| (file.path.as_str(), &file.content)).into_group_map();
    let originals = loaded.iter().filter(|file| !file.copy);
    let mut by_content = originals.map(|file| (file.content.clone(), file.clone())).into_group_map();
    let is_off = |value: &str| value == "0" || value.eq_ignore_ascii_case("false");
    let stores_names = options.options.iter().any(|(name, value)| name == "filename" && !is_off(value));
    let listed: HashSet<_> = listed.iter().map(|found| found.file.place.to_string()).collect();
    let mut sorted = Sorted::default();
    for (found, content) in files {
        let (path, written) = (found.file.place.to_string(), &found.written);
        let partition =
            found.partition().map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or("NULL"))).join("/");
        let twins = by_content.entry(content.clone()).or_default();
        // The same bytes in another partition are other rows. Moving a file in or out of partitions makes none.
        let gives_same_rows =
            |twin: &&Arc<LoadedFile>| twin.partition.ends_with(&partition) || partition.ends_with(&twin.partition);
        let is_another = |twin: &LoadedFile| {
            let differ = |with_folders| {
                let names = [name_of(&path, with_folders), name_of(&twin.path, with_folders)];
                (stores_names && names[0] != names[1]) || are_a_series(names, [&path, &twin.path])
            };
            // A twin that is listed too has not moved here, so their folders tell the two apart as their names do.
            differ(false) || (listed.contains(&twin.path) && differ(true))
        };
        let is_stream = |path: &str| path.rsplit('/').next() == Some(STREAM);
        let is_copy = |twin: &LoadedFile| !options.load_copies && (is_stream(&path) || !is_another(twin));
        let original = twins.iter().filter(gives_same_rows).find(|twin| is_copy(twin));
        let has_changed = contents_at.get(path.as_str()).is_some_and(|earlier| !earlier.contains(&&content));
        let mut copy = false;
        if twins.iter().any(|twin| twin.path == path) {
            // It was only touched, or fetched again.
        } else if let Some(original) = original {
            sorted.copies.push(format!(
                "left out `{written}`, which has the content of `{}`; `--load-copies` loads such files",
                if is_stream(&original.path) { "an earlier stream" } else { &original.path }
            ));
            // A stream's path never comes again.
            if is_stream(&path) {
                continue;
            }
            copy = true;
        } else if !has_changed || options.on_change == OnChange::Append {
            sorted.new.push(found.clone());
        } else if options.on_change == OnChange::Skip {
            sorted.changed.push(format!("left out `{written}`, which has changed since it was loaded"));
            continue;
        } else {
            return Err(Error::data(format!("`{written}` has changed since it was loaded, so nothing was loaded")).with_hint(
                "`--on-change skip` leaves it out; `--on-change append` adds all its rows, so delete its old ones first",
            ));
        }
        let record = Arc::new(LoadedFile { path, identity: found.file.identity.clone(), content, partition, copy });
        twins.extend((!copy).then(|| record.clone()));
        sorted.records.push(record);
    }
    Ok(sorted)
}

/// A file's name or its whole path, without the endings that say its format and compression.
fn name_of(path: &str, with_folders: bool) -> &str {
    let start = path.rfind('/').map_or(0, |slash| slash + 1);
    let mut name = &path[start..];
    while let Some((rest, _)) = name.rsplit_once('.').filter(|(_, ending)| ending.starts_with(char::is_alphabetic)) {
        name = rest;
    }
    if with_folders { &path[..start + name.len()] } else { name }
}

/// Whether two files differ as those of two days or two parts do: in the numbers in their names, or in the dates in
/// their paths. Their contents are then alike by chance.
fn are_a_series(names: [&str; 2], paths: [&str; 2]) -> bool {
    static MARKS: LazyLock<Option<[Regex; 2]>> =
        LazyLock::new(|| Some([Regex::new(r"\d+").ok()?, Regex::new(r"(19|20)\d\d([-/_T]?\d\d?){1,6}").ok()?]));
    let Some([number, date]) = &*MARKS else { return false };
    let differ_in = |mark: &Regex, [a, b]: [&str; 2]| a != b && mark.split(a).eq(mark.split(b));
    differ_in(number, names) || differ_in(date, paths)
}

fn summary(mut notices: Vec<String>) -> Vec<String> {
    const SHOWN: usize = 5;
    if notices.len() > SHOWN {
        let more = notices.drain(SHOWN..).count();
        notices.push(format!("left out {more} more file(s) likewise"));
    }
    notices
}

async fn stage(
    session: &mut Session,
    write: &mut TableWrite,
    files: &FileSet<'_>,
    new: &[Found],
    cluster_by: &[String],
) -> Result<()> {
    let existing = write.table().map(|table| table.state);
    let (stored, cluster_by) = match existing.as_deref().map(|table| (&table.definition, table.origin.dialect)) {
        None => (None, cluster_by),
        Some((Definition::Table { schema, cluster_by: own }, dialect)) if cluster_by.is_empty() => {
            session.scope.dialect = dialect;
            (Some(schema), &own[..])
        }
        Some((Definition::Table { schema, .. }, _)) => (Some(schema), cluster_by),
        Some(_) => return Err(Error::query(format!("{} is a view, and only a table takes rows", write.this()))),
    };
    if new.is_empty() {
        return Ok(());
    }
    let mut source = Source::for_table(files, new, stored).await?;
    let widened = match stored {
        Some(stored) => widen::outgrown_columns(session, write, stored, cluster_by, &source.readings).await?,
        None => None,
    };
    let stored = widened.as_ref().or(stored);
    if widened.is_some() {
        source = Source::for_table(files, new, stored).await?;
    }
    let sent = &source.dataset.schema;
    if stored.is_some_and(|stored| sent.fields().iter().all(|field| stored.position(field.name()).is_none())) {
        return Err(Error::data(format!("`{}` has none of the table's columns", new[0].written))
            .with_hint("check the table's name and the file's header"));
    }
    let stored = stored.cloned().map_or_else(|| TableSchema::for_rows(sent), Ok)?;
    stored.refuse_constraints()?;
    let (rule, notices) = (OnSchemaChange::AppendNewColumns, &mut write.notices);
    let mut columns = Columns::evolved(session, (&stored, sent), rule, cluster_by, notices).await?;
    widen::mark_inferred(&mut columns.schema, &source.readings);
    columns.stage(session, write).await?;
    write.notices.extend(source.notices.iter().cloned());

    let (conform, mut writer) = (Conform::new(sent, &columns.schema), write.writer(session, &columns));
    for (at, Found { file, .. }) in new.iter().enumerate() {
        let (mut rows, mut done) = (source.rows_of(at).await?, 0);
        while let Some(batch) = rows.try_next().await? {
            let fitted = conform.apply(&batch).map_err(|error| {
                let row = (0..batch.num_rows()).find(|&row| conform.apply(&batch.slice(row, 1)).is_err());
                let error = row.and_then(|row| conform.apply(&batch.slice(row, 1)).err()).unwrap_or(error);
                let place = format!("in `{}`, row {}", file.place, done + row.unwrap_or_default() + 1);
                error.context(place).with_hint("correct the value, or retype the table's column")
            });
            writer.write(fitted?).await.map_err(|error| error.context(format!("while loading `{}`", file.place)))?;
            done += batch.num_rows();
        }
        file.check_unchanged()?;
    }
    write.rows.inserted = write.add(writer.finish().await?);
    Ok(())
}
