//! Numbered loads, a model for each way of building, and the rows that each must hold after a load.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;

use crate::sandbox::{Sandbox, Session};
use crate::{Checked, same};

/// `id`, `day` and `batch`, which is the load that the row came in.
type Row = [i64; 3];

const COLUMNS: [&str; 3] = ["id", "day", "batch"];
const NEW_ROWS: i64 = 6;
const IF_NEW: &str = "{% if is_incremental() %} where batch > (select max(batch) from {{ this }}) {% endif %}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    Append,
    Merge,
    DeleteInsert,
    Overwrite,
    Table,
    Seed,
}

impl Model {
    pub const ALL: [Self; 6] =
        [Self::Append, Self::Merge, Self::DeleteInsert, Self::Overwrite, Self::Table, Self::Seed];

    pub fn name(self) -> String {
        format!("by_{self:?}").to_lowercase()
    }

    /// Adds it to a project whose loads are in the folder `raw`.
    pub fn write(self, sandbox: &Sandbox, raw: &str) -> Checked {
        let all = format!("select id, day, batch from read_parquet('{raw}/*.parquet')");
        let latest = format!("{all} {IF_NEW} qualify row_number() over (partition by id order by batch desc) = 1");
        let (strategy, sql) = match self {
            Self::Seed => return Ok(()),
            Self::Table => return self.write_model(sandbox, "'table'", &all),
            Self::Append => ("'append'", format!("select * from read_csv('{raw}/*.csv') {IF_NEW}")),
            Self::Merge => ("'merge', unique_key='id'", latest),
            Self::DeleteInsert => ("'delete+insert', unique_key='id', cluster_by=['day']", latest),
            Self::Overwrite => {
                ("'insert_overwrite', partition_by='day'", format!("{all} {}", IF_NEW.replace("batch >", "day >=")))
            }
        };
        self.write_model(sandbox, &format!("'incremental', incremental_strategy={strategy}"), &sql)
    }

    fn write_model(self, sandbox: &Sandbox, config: &str, sql: &str) -> Checked {
        sandbox.write(&format!("models/{}.sql", self.name()), &format!("{{{{ config(materialized={config}) }}}} {sql}"))
    }

    /// The last load that the table holds. It fails unless the rows are exactly those of all loads up to that one.
    pub fn load_held(self, session: &Session) -> Checked<i64> {
        let stored = session.query(&format!("select id, day, batch from {} order by id, day, batch", self.name()))?;
        let row = |at| [0, 1, 2].map(|column| stored.column(column).as_primitive::<Int64Type>().value(at));
        let rows = (0..stored.num_rows()).map(row).collect_vec();
        let last = rows.iter().map(|[.., batch]| *batch).max().ok_or("the table is empty")?;
        let mut expected = (1..=last).flat_map(load).collect_vec();
        if matches!(self, Self::Merge | Self::DeleteInsert) {
            expected =
                expected.into_iter().map(|row| (row[0], row)).collect::<BTreeMap<_, _>>().into_values().collect();
        }
        expected.sort_unstable();
        same((self, rows), (self, expected)).map(|()| last)
    }
}

/// New rows, a late change to one of the last load's, and a change to one from halfway back.
fn load(number: i64) -> Vec<Row> {
    let mut rows = (0..NEW_ROWS).map(|row| [number * NEW_ROWS + row, number, number]).collect_vec();
    if number > 1 {
        rows.extend([[(number - 1) * NEW_ROWS, number - 1, number], [number / 2 * NEW_ROWS + 1, number, number]]);
    }
    rows
}

fn csv(rows: impl IntoIterator<Item = Row>) -> String {
    format!("{}\n{}\n", COLUMNS.join(","), rows.into_iter().map(|row| row.iter().join(",")).join("\n"))
}

/// The names and the bytes of a load's files.
pub fn files(number: i64) -> Checked<[(String, Vec<u8>); 2]> {
    let column = |at: usize| Arc::new(load(number).iter().map(|row| row[at]).collect::<Int64Array>()) as ArrayRef;
    let rows = RecordBatch::try_from_iter(COLUMNS.into_iter().zip((0..).map(column)))?;
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None)?;
    writer.write(&rows)?;
    Ok([
        (format!("raw/{number}.parquet"), writer.into_inner()?),
        (format!("raw/{number}.csv"), csv(load(number)).into()),
    ])
}

/// Makes the seed hold every load up to this one.
pub fn write_seed(sandbox: &Sandbox, last: i64) -> Checked {
    sandbox.write(&format!("seeds/{}.csv", Model::Seed.name()), &csv((1..=last).flat_map(load)))
}

/// Puts a load in the project's own `raw` folder.
pub fn land(sandbox: &Sandbox, number: i64) -> Checked {
    files(number)?.into_iter().try_for_each(|(name, bytes)| Ok(std::fs::write(sandbox.place(name)?, bytes)?))
}
