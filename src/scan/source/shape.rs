//! A source's columns: those in its files, and those that their paths give.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use itertools::Itertools;

use super::Found;
use super::catalog::{Catalog, Columns, Content, Description, widest};
use super::options::{Options, Types};
use crate::scan::ScanFile;
use crate::scan::dataset::{Constants, FileKind};
use crate::scan::text::{ChosenBy, Findings, Parser, Profile, Reading, Spelling, TextFormat};
use crate::{Error, Result};
use incx_storage::format::{Bound, ColumnStats, ColumnType, TableSchema, find_name};

pub struct Shape {
    pub columns: Columns,
    pub notices: Vec<String>,
    /// How the columns of text files are read.
    pub readings: Arc<[(String, Reading)]>,
    /// For each column, the value that each file's path gives it, if any does.
    by_path: Vec<Option<ArrayRef>>,
    /// The columns whose folders hide the values in the files.
    hidden: Vec<usize>,
}

impl Shape {
    /// `table` is where the rows are going, if they are being loaded.
    pub fn new(catalog: &Catalog, found: &[Found], options: &Options, table: Option<&TableSchema>) -> Result<Self> {
        let spelling = &options.parser.spelling;
        let mut profiles = catalog.profiles();
        if options.only_typed && options.parser.csv.is_none() {
            let named = options.types.iter().filter_map(|(name, _)| name.clone());
            let profile = |name: &str| position(&profiles, name).map(|at| profiles[at].1.clone()).unwrap_or_default();
            profiles = named.map(|name| (name.clone(), profile(&name))).collect();
        }
        if options.only_typed && profiles.len() > options.types.len() {
            let message =
                format!("the files have {} columns, and `columns` has {}", profiles.len(), options.types.len());
            return Err(Error::query(message).with_hint("list them all, or use `types`"));
        }
        let is_geojson = found.iter().any(|file| file.written.ends_with(".geojson"));
        if is_geojson && !options.only_typed && position(&profiles, "features").is_some() {
            return Err(Error::query("incx does not support GeoJSON, whose features DuckDB reads as rows")
                .with_hint("to read it as plain JSON, give its `columns`"));
        }
        let mut readings = choose(profiles, (&options.types, options.all_text), table, spelling)?;
        if options.parser.csv.is_none() && table.is_none() {
            for (_, reading) in readings.iter_mut().filter(|(_, reading)| reading.chosen == ChosenBy::Values) {
                reading.kind = reading.profile.open_kind(reading.kind.clone());
            }
        }
        let mut columns = catalog.columns()?;
        for (name, kind) in columns.iter_mut().filter(|(_, kind)| table.is_some() && *kind == ColumnType::Null) {
            *kind = stored_kind(table, name).unwrap_or(ColumnType::Text);
        }
        for (name, kind) in columns.iter_mut().filter(|(_, kind)| has_struct(kind)) {
            // A struct may lack some of the fields that the table's has.
            let holds = |stored: &ColumnType| widest(stored, kind).as_ref() == Some(stored);
            if let Some(stored) = stored_kind(table, name).filter(holds) {
                *kind = stored;
            }
        }
        columns.extend(readings.iter().map(|(name, reading)| (name.clone(), reading.kind.clone())));
        // An empty file names no columns, and so fits any table.
        if let Some(table) = table.filter(|_| columns.is_empty()) {
            columns.extend(table.columns.iter().map(|column| (column.name.clone(), column.kind.clone())));
        }
        if columns.is_empty() {
            return Err(Error::data("the files are empty, so their columns are unknown"));
        }
        let null_rows = catalog.files.values().map(|file| findings(file).null_rows).sum();
        let all = Findings { null_rows, ..Findings::default() };
        let notices = readings.iter().filter_map(|(name, reading)| reading.notice(name, spelling));
        let (notices, by_path) = (notices.chain(all.notice()).collect(), vec![None; columns.len()]);
        let mut shape = Self { columns, notices, readings: readings.into(), by_path, hidden: Vec::new() };
        if let Some(name) = &options.filename {
            if position(&shape.columns, name).is_some() {
                return Err(Error::query(format!("the files have a column `{name}` already"))
                    .with_hint("give the new one another name, as in `filename = 'path'`"));
            }
            let reading = Reading::inferred(Profile::default(), &Spelling::default());
            shape.add(name, &reading, &found.iter().map(|found| Some(found.written.as_str())).collect_vec(), found)?;
        }
        if !options.ignore_folders {
            shape.add_folders(found, options, table)?;
        }
        Ok(shape)
    }

    fn add_folders(&mut self, found: &[Found], options: &Options, table: Option<&TableSchema>) -> Result<()> {
        let (spelling, partitions) =
            (Spelling::default(), found.iter().map(|it| it.partition().collect_vec()).collect_vec());
        let names = partitions.iter().flatten().map(|(name, _)| name).unique_by(|name| name.to_lowercase()).sorted();
        let values = |name: &str| {
            // Of two folders with one name, the inner counts.
            let value = partitions.iter().map(|pairs| pairs.iter().rfind(|(own, _)| own.eq_ignore_ascii_case(name)));
            value.map(|pair| pair?.1.as_deref()).collect_vec()
        };
        let profiles = names.map(|name| {
            let mut profile = Profile::default();
            values(name).into_iter().flatten().for_each(|value| profile.observe(value, &spelling));
            (name.clone(), profile)
        });
        let declared = (&options.folder_types, options.folders_as_text);
        for (name, mut reading) in choose(profiles.collect(), declared, table, &spelling)? {
            if reading.chosen == ChosenBy::Values
                && matches!(reading.kind, ColumnType::Float64 | ColumnType::Boolean | ColumnType::Time)
            {
                // `version=1.10` is not 1.1.
                reading.kind = ColumnType::Text;
            }
            let values = values(&name);
            let Some(at) = position(&self.columns, &name) else {
                self.add(&name, &reading, &values, found)?;
                continue;
            };
            // As in DuckDB, a folder that every file has hides their own column. A load loses no value of a file's.
            let has_folder = |pairs: &Vec<(String, _)>| pairs.iter().any(|(own, _)| own.eq_ignore_ascii_case(&name));
            let hides = table.is_none() && partitions.iter().all(has_folder);
            let as_own = Reading { kind: self.columns[at].1.clone(), chosen: ChosenBy::User, ..reading.clone() };
            let may_keep_type = !hides || (reading.chosen == ChosenBy::Values && as_own.kind != ColumnType::Null);
            if !(may_keep_type && self.add(&name, &as_own, &values, found).is_ok()) && hides {
                self.columns[at].1 = reading.kind.clone();
                self.add(&name, &reading, &values, found)?;
            }
            self.hidden.extend(hides.then_some(at));
        }
        Ok(())
    }

    /// Gives a column a value for each file.
    fn add(&mut self, name: &str, reading: &Reading, values: &[Option<&str>], found: &[Found]) -> Result<()> {
        let values = reading.convert(values, &Spelling::default()).map_err(|at| {
            let error = reading.misfit(name, values[at].unwrap_or_default());
            error.context(format!("in the path `{}`", found[at].written)).with_hint("set its type in `hive_types`")
        })?;
        let at = position(&self.columns, name).unwrap_or_else(|| {
            self.columns.push((name.to_owned(), reading.kind.clone()));
            self.by_path.push(None);
            self.columns.len() - 1
        });
        self.by_path[at] = Some(values);
        Ok(())
    }

    /// The files, with statistics for each column.
    pub fn files(
        &self,
        catalog: &Catalog,
        found: &[Found],
        parser: Option<&Arc<Parser>>,
    ) -> Result<Vec<Arc<ScanFile>>> {
        let own_statistics = self.own_statistics(catalog);
        let mut files = Vec::with_capacity(found.len());
        for (at, Found { file, .. }) in found.iter().enumerate() {
            let described = &catalog.files[&file.place.to_string()];
            let (rows, mut stats, mut constants) = (described.rows, Vec::new(), Vec::new());
            for (column, (name, _)) in self.columns.iter().enumerate() {
                stats.push(match (own_statistics(described, column), &self.by_path[column]) {
                    (Some(stats), _) => stats,
                    (None, Some(values)) if rows > 0 => {
                        constants.push((name.clone(), ScalarValue::try_from_array(values, at)?));
                        let bound = Bound::from_array(&values.slice(at, 1)).pop().flatten();
                        let nulls = Some(if values.is_valid(at) { 0 } else { rows });
                        ColumnStats { min: bound.clone(), max: bound, nulls, ..ColumnStats::default() }
                    }
                    (None, _) => ColumnStats::all_null(rows),
                });
            }
            let constants = Constants::from(constants);
            let text = parser.map(|parser| TextFormat {
                parser: parser.for_file(findings(described)),
                columns: self.readings.clone(),
                constants: constants.clone(),
            });
            let kind = FileKind::Source { file: file.clone(), text };
            files.push(ScanFile::new(rows, stats, kind, constants));
        }
        Ok(files)
    }

    pub fn departed(&self, catalog: &Catalog) -> HashMap<(String, String), Vec<ColumnStats>> {
        let own = self.own_statistics(catalog);
        let all = |file| (0..self.columns.len()).map(|column| own(file, column).unwrap_or_default()).collect();
        catalog.departed.iter().map(|(path, file)| ((path.clone(), file.identity.clone()), all(file))).collect()
    }

    /// Gives the statistics of a column, if a file holds it.
    fn own_statistics(&self, catalog: &Catalog) -> impl Fn(&Description, usize) -> Option<ColumnStats> {
        let places = |layout: &Columns| self.columns.iter().map(|(name, _)| position(layout, name)).collect_vec();
        let places = catalog.layouts.iter().map(places).collect_vec();
        move |file, column| {
            let (name, kind) = &self.columns[column];
            match &file.content {
                _ if self.hidden.contains(&column) => None,
                Content::Text(profile) => {
                    position(&profile.fields, name).map(|at| profile.fields[at].1.statistics(file.rows, kind))
                }
                Content::Parquet { layout, stats } => places[*layout][column].map(|at| {
                    let own = &catalog.layouts[*layout][at].1;
                    match own == kind || own.integer_digits().and(kind.integer_digits()).is_some() {
                        true => stats[at].clone(),
                        false => ColumnStats { nulls: stats[at].nulls, ..ColumnStats::default() },
                    }
                }),
            }
        }
    }
}

/// A column has the type that the user gave it, else the table's, else the one that its values have.
fn choose(
    profiles: Vec<(String, Profile)>,
    (types, rest_are_text): (&Types, bool),
    table: Option<&TableSchema>,
    spelling: &Spelling,
) -> Result<Vec<(String, Reading)>> {
    let mut declared = vec![rest_are_text.then_some(ColumnType::Text); profiles.len()];
    for (at, (name, kind)) in types.iter().enumerate() {
        let at = name.as_ref().map_or(Some(at), |name| position(&profiles, name));
        *at.and_then(|at| declared.get_mut(at)).ok_or_else(|| match name {
            Some(name) => Error::query(format!("a type is given for `{name}`, and there is no such column"))
                .with_suggestion(name, profiles.iter().map(|(name, _)| name.as_str())),
            None => Error::query(format!("{} types are given for {} columns", types.len(), profiles.len())),
        })? = Some(kind.clone());
    }
    let readings = profiles.into_iter().zip(declared).map(|((name, profile), declared)| {
        let reading = match (declared, stored_kind(table, &name)) {
            (Some(kind), _) => Reading { kind, chosen: ChosenBy::User, profile },
            (None, Some(kind)) => Reading { kind: profile.with_all_digits(kind), chosen: ChosenBy::Table, profile },
            // Later files will bring new keys, which a stored struct could not take.
            (None, None) if table.is_some() && has_struct(&profile.kind(spelling)) => {
                Reading { kind: ColumnType::Json, chosen: ChosenBy::Values, profile }
            }
            (None, None) => Reading::inferred(profile, spelling),
        };
        (name, reading)
    });
    Ok(readings.collect())
}

fn findings(file: &Description) -> Findings {
    if let Content::Text(profile) = &file.content { profile.findings } else { Findings::default() }
}

fn stored_kind(table: Option<&TableSchema>, column: &str) -> Option<ColumnType> {
    table.and_then(|table| Some(table.columns[table.position(column)?].kind.clone()))
}

fn has_struct(kind: &ColumnType) -> bool {
    matches!(kind, ColumnType::Struct(_)) || matches!(kind, ColumnType::List(item) if has_struct(item))
}

fn position<T>(named: &[(String, T)], name: &str) -> Option<usize> {
    find_name(named.iter().map(|(name, _)| name.as_str()), name)
}
