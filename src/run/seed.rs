//! A seed's CSV file as typed rows.

use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{can_cast_types, concat_batches};
use arrow::datatypes::{DataType, Fields, Schema};
use bytes::Bytes;
use itertools::Itertools;

use crate::dialect::{checked_into_declared, declared_name, parse_type, with_declared_fraction};
use crate::scan::text::{ChosenBy, Fault, Layout, Reading, Sheet, Spelling};
use crate::{Error, Location, Result, Scope};
use incx_dbt::project::SeedConfig;
use incx_storage::format::{ColumnType, DECLARED_TYPE, Dialect, find_name};

/// A seed's rows, and what its author should know about how they were read.
pub(super) struct Seed {
    pub rows: RecordBatch,
    pub notices: Vec<String>,
}

/// Reads the seed that errors call `path`.
pub(super) fn read(path: &Path, config: &SeedConfig, scope: &Scope) -> Result<Seed> {
    let bytes = std::fs::read(&config.file).map_err(|error| Error::storage(format!("cannot read the seed: {error}")));
    let bytes = Bytes::from(bytes?);
    parse(&bytes, config, scope).map_err(|fault| match fault.position(&bytes[..]) {
        Some(position) => {
            let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
            let text = text.map(|text| text.trim_start_matches('\u{feff}').into());
            fault.error.at(Location { path: path.into(), position: Some(position), text })
        }
        None => fault.error,
    })
}

fn parse(bytes: &Bytes, config: &SeedConfig, &Scope { dialect, time_zone, .. }: &Scope) -> Result<Seed, Fault> {
    let layout = Layout { delimiter: Some(config.delimiter), header: Some(true), ..Layout::default() };
    let spelling = Spelling { is_seed: true, time_zone, ..Spelling::default() };
    let open = || Sheet::open(Box::new(Cursor::new(bytes.clone())), &layout, &spelling);
    let mut sheet = open()?;
    let (_, described) = sheet.describe()?;
    let profiles = described.fields;
    if profiles.is_empty() {
        return Err(Fault::at(0, Error::data("the seed is empty").with_hint("its first line names the columns")));
    }
    let mut notices = described.findings.notice().into_iter().chain(remarks(&sheet, config)).collect_vec();
    let mut columns = Vec::new();
    for (name, profile) in profiles {
        let declared = find_name(config.column_types.iter().map(|(name, _)| name.as_str()), &name);
        let declared = declared.map(|at| &config.column_types[at].1);
        let reading = match declared {
            Some(sql_type) => {
                // Snowflake's times have nine digits unless their type says.
                let (kind, has_nine) =
                    (kind(&name, sql_type, dialect)?, dialect == Dialect::Snowflake && !sql_type.contains('('));
                let kind = if has_nine { profile.with_all_digits(kind) } else { kind };
                Reading { kind, chosen: ChosenBy::User, profile }
            }
            None => Reading::inferred(profile, &sheet.spelling),
        };
        notices.extend(reading.notice(&name, &sheet.spelling));
        columns.push((declared.cloned().unwrap_or_else(|| reading.kind.to_string()), name, reading));
    }

    let field = |(sql_type, name, reading): &(String, String, Reading)| {
        let declared = declared_name(sql_type, dialect).map(|declared| (DECLARED_TYPE.to_owned(), declared));
        reading.kind.field(name).with_metadata(declared.into_iter().collect())
    };
    let fields: Fields = columns.iter().map(field).collect();
    let (schema, mut sheet, mut batches) = (Arc::new(Schema::new(fields)), open()?, Vec::new());
    while sheet.advance()? > 0 {
        let values = columns.iter().enumerate().map(|(at, (sql_type, name, reading))| {
            let values = sheet.column(at, reading, &|value| {
                Error::data(format!("`{value}` in column `{name}` is not a valid {sql_type}"))
                    .with_hint("correct the value, or change the column's entry in `column_types`")
            })?;
            let is_declared = reading.chosen == ChosenBy::User;
            Ok::<_, Fault>(if is_declared { with_declared_fraction(values, sql_type, dialect)? } else { values })
        });
        batches.push(RecordBatch::try_new(schema.clone(), values.try_collect()?).map_err(Error::from)?);
    }
    let rows = concat_batches(&schema, &batches).map_err(Error::from)?;
    Ok(Seed { rows: checked_into_declared(&rows)?, notices })
}

/// What is odd about a sheet that has been read to its end.
fn remarks(sheet: &Sheet, config: &SeedConfig) -> Vec<String> {
    let separated = sheet.other_separator.map(|mark| {
        format!("it has one column, though most rows hold `{}`; is its first line a title?", mark.escape_ascii())
    });
    let names = sheet.names.iter().map(|(_, name)| name.as_str());
    let unknown = config.column_types.iter().filter(|(declared, _)| find_name(names.clone(), declared).is_none());
    let unknown = unknown.map(|(name, _)| format!("`column_types` names `{name}`, which is not a column of this seed"));
    separated.into_iter().chain(unknown).collect()
}

fn kind(column: &str, sql_type: &str, dialect: Dialect) -> Result<ColumnType> {
    let kind = parse_type(sql_type, dialect).and_then(|kind| {
        let storable =
            ColumnType::of(&kind).filter(|kind| kind.has_nanos() || can_cast_types(&DataType::Utf8View, &kind.arrow()));
        storable.ok_or_else(|| Error::query(format!("a seed cannot hold the type {sql_type}")))
    });
    kind.map_err(|error| error.at_sql(None).context(format!("`column_types` of `{column}`")))
}
