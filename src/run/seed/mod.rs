//! A seed's CSV file as typed rows. The whole file is read before a type is chosen, so a late value never misfits.

mod column;
mod number;
mod sheet;

use std::path::Path;

use arrow::array::{ArrayRef, RecordBatch};

use self::column::{Cells, Misfit};
use self::sheet::Sheet;
use crate::format::Dialect;
use crate::project::SeedConfig;
use crate::sql::dialect::parse_type;
use crate::{Error, Result};

/// A seed's rows, and what its author should know about how they were read.
pub(super) struct Seed {
    pub rows: RecordBatch,
    pub notices: Vec<String>,
}

/// Reads the seed that errors call `path`.
pub(super) fn read(path: &Path, config: &SeedConfig, dialect: Dialect) -> Result<Seed> {
    let bytes =
        std::fs::read(&config.file).map_err(|error| Error::storage(format!("cannot read the seed: {error}")))?;
    let sheet = Sheet::parse(path, &bytes, config.delimiter)?;
    let mut notices = Vec::new();
    if sheet.blank_rows > 0 {
        notices.push(format!("left out {} row(s) with no values", sheet.blank_rows));
    }
    let same = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
    for (declared, _) in &config.column_types {
        if !sheet.names.iter().any(|(_, name)| same(name, declared)) {
            notices.push(format!("`column_types` names `{declared}`, which is not a column of this seed"));
        }
    }
    let mut columns = Vec::new();
    for (index, name) in &sheet.names {
        let cells = Cells::new(sheet.rows.iter().map(|row| &row[*index]));
        let values = match config.column_types.iter().find(|(declared, _)| same(name, declared)) {
            Some((_, sql_type)) => convert(&sheet, &cells, (*index, name), sql_type, dialect)?,
            None => {
                let inferred = cells.infer(config.delimiter != b';');
                notices.extend(inferred.remark.map(|remark| format!("column `{name}` {remark}")));
                inferred.values
            }
        };
        columns.push((name, values, true));
    }
    let rows = RecordBatch::try_from_iter_with_nullable(columns).map_err(|error| Error::internal(error.to_string()))?;
    Ok(Seed { rows, notices })
}

fn convert(
    sheet: &Sheet,
    cells: &Cells,
    (index, name): (usize, &str),
    sql_type: &str,
    dialect: Dialect,
) -> Result<ArrayRef> {
    let bad_config = |error: Error| error.at_sql(None).context(format!("`column_types` of `{name}`"));
    cells.convert(&parse_type(sql_type, dialect).map_err(bad_config)?).map_err(|misfit| match misfit {
        Misfit::Type => bad_config(Error::query(format!("a seed cannot hold the type {sql_type}"))),
        Misfit::Row(row) => {
            let row = &sheet.rows[row];
            sheet
                .error(row, index, format!("`{}` in column `{name}` is not a valid {sql_type}", &row[index]))
                .with_hint("correct the value, or change the column's entry in `column_types`")
        }
    })
}
