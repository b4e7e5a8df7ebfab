//! The fragments that write a table's files, and send on only their descriptions.
//!
//! A task writes the dates that it has plenty of. It hands the other rows on, by date, to a second round of tasks,
//! and those hand thin dates to one last task. So input in date order is never shuffled, and no input makes a small
//! file for each task and date.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray, new_null_array};
use arrow::compute::{filter_record_batch, is_null};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::Column;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::codec::Codec;
use super::cut::{Cutter, Piece, by_hash, gathered};
use super::packed::PackedFormula;
use super::task::{Ending, Task};
use crate::scan::Batches;
use crate::wire::{Blob, from_json, to_json};
use crate::write::{AscendingKeys, Checks, Clustering, Conform, Destination, Key, TableWriter, Tally, distinct};
use crate::{Result, Tuning};
use incx_storage::format::{DataFile, TableSchema};

/// Rows between rounds have a report or else a table's row, and the date that they are sent by.
const OWN_COLUMNS: usize = 2;

/// One round's task.
#[derive(Serialize, Deserialize)]
pub struct Write {
    /// Whether the task's rows are the query's, and not those that a round has handed on.
    is_first: bool,
    /// Whether the task's rows come in no order of date.
    is_shuffled: bool,
    /// A date with fewer rows than this is handed on to the next round. `None` in the last round.
    hands_on_below: Option<usize>,
    table: TableSchema,
    clustering: Vec<PackedFormula>,
    checks: Option<(TableSchema, Vec<(String, PackedFormula)>)>,
    condition: Option<PackedFormula>,
    unique_key: Option<Vec<PackedFormula>>,
    partition_by: Option<Vec<PackedFormula>>,
}

/// What one task wrote.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub executor: String,
    pub files: Vec<DataFile>,
    left_out: u64,
    unique_keys: AscendingKeys,
    /// The values of each part of `partition_by`.
    partitions: Vec<Vec<Blob>>,
}

pub fn reports_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("report", DataType::Utf8, true)]))
}

fn handed_schema(table: &TableSchema) -> SchemaRef {
    let own = [reports_schema().field(0).clone(), Field::new("day", DataType::Int32, true)];
    let columns = table.columns.iter().enumerate().map(|(at, column)| column.kind.field(&at.to_string()));
    Arc::new(Schema::new(own.into_iter().chain(columns).collect_vec()))
}

/// The plan that writes a piece's rows, and gives [`Report`]s.
pub fn plan(cutter: &Cutter<'_>, mut piece: Piece, destination: &Destination) -> Result<Plan> {
    let tuning: &Tuning = &cutter.setting.tuning;
    let seal = |piece: &Piece, is_first: bool, hands_on_below: Option<usize>| {
        let schema = if hands_on_below.is_some() { handed_schema(&destination.table) } else { reports_schema() };
        let pack =
            |codec: &Codec| Write::pack(codec, destination, is_first, piece.is_shuffled || !is_first, hands_on_below);
        cutter.seal(piece, &schema, &|codec| Ok(Ending::Write(Box::new(pack(codec)?))))
    };
    if piece.tasks == 1 {
        return seal(&piece, true, None);
    }
    let mut handed = seal(&piece, true, Some((tuning.file_rows / 2).max(1)))?;
    if destination.clustering.is_by_date() {
        piece = by_hash(handed, vec![Arc::new(Column::new("day", 1))], piece.tasks)?;
        handed = seal(&piece, false, Some(tuning.own_file_rows()))?;
    }
    seal(&gathered(handed), false, None)
}

impl Write {
    fn pack(
        codec: &Codec,
        destination: &Destination,
        is_first: bool,
        is_shuffled: bool,
        hands_on_below: Option<usize>,
    ) -> Result<Self> {
        let Destination { table, clustering, checks, condition, unique_key, partition_by } = destination;
        let checks = checks.as_ref().filter(|_| is_first).map(|checks| {
            let conditions =
                checks.conditions.iter().map(|(name, formula)| Ok((name.clone(), codec.pack_formula(formula)?)));
            conditions.collect::<Result<_>>().map(|conditions| (checks.columns.clone(), conditions))
        });
        let condition = condition.as_ref().filter(|_| is_first).map(|formula| codec.pack_formula(formula));
        Ok(Self {
            is_first,
            is_shuffled,
            hands_on_below,
            table: table.clone(),
            clustering: codec.pack_formulas(&clustering.parts)?,
            checks: checks.transpose()?,
            condition: condition.transpose()?,
            unique_key: codec.pack_key(unique_key.as_ref().filter(|_| is_first))?,
            partition_by: codec.pack_key(partition_by.as_ref().filter(|_| is_first))?,
        })
    }

    fn destination(self, codec: &Codec) -> Result<Destination> {
        let checks = self.checks.map(|(columns, conditions)| {
            let conditions = conditions.into_iter().map(|(name, formula)| Ok((name, codec.formula(formula)?)));
            conditions.collect::<Result<_>>().map(|conditions| Arc::new(Checks { columns, conditions }))
        });
        Ok(Destination {
            table: self.table,
            clustering: Clustering { parts: codec.formulas(self.clustering)?.into() },
            checks: checks.transpose()?,
            condition: self.condition.map(|formula| codec.formula(formula)).transpose()?,
            unique_key: codec.key(self.unique_key)?,
            partition_by: codec.key(self.partition_by)?,
        })
    }

    pub async fn run(self, task: &Task, sent: &Schema, mut rows: Batches) -> Result<Batches> {
        let Self { is_first, is_shuffled, hands_on_below, .. } = self;
        let destination = self.destination(&task.codec)?;
        let Destination { table, clustering, checks, .. } = destination.clone();
        let conform = match is_first {
            true => Conform::new(sent, &table),
            false => Conform::placing(&(0..table.columns.len()).collect_vec(), OWN_COLUMNS, &table),
        };
        let (resources, progress) = (task.engine.resources.clone(), task.progress.clone());
        let writer = TableWriter::new(task.folder.clone(), table.clone(), clustering.clone(), resources, progress);
        let mut writer = writer.checking(checks).among_others(&task.setting.mark, hands_on_below);
        let (mut tally, mut reports) = (Tally::default(), Vec::new());
        while let Some(mut batch) = rows.try_next().await? {
            if !is_first {
                reports.extend(batch.column(0).as_string::<i32>().iter().flatten().map(str::to_owned));
                batch = filter_record_batch(&batch, &is_null(batch.column(0))?)?;
            }
            let batch = destination.admit(conform.apply(&batch)?, &mut tally)?;
            if is_shuffled { writer.write_sorted(batch).await? } else { writer.write(batch).await? }
        }
        let (files, mut rest) = writer.finish_with_rest().await?;
        if !files.is_empty() {
            log::info!("wrote {} file(s) of {}", files.len(), task.setting.table);
        }
        reports.push(to_json(&Report::new(task, files, tally, destination.partition_by.as_ref())?)?);

        let schema = if hands_on_below.is_some() { handed_schema(&table) } else { reports_schema() };
        let reports = stream::iter(reports).map({
            let schema = schema.clone();
            move |report| as_row(report, &schema)
        });
        let rest = stream::iter(0..rest.len()).map(move |at| hand_on(&rest.take(at)?, &clustering, &schema));
        Ok(reports.chain(rest).boxed())
    }
}

/// A report as the only row of a batch.
pub fn as_row(report: String, schema: &SchemaRef) -> Result<RecordBatch> {
    let others = schema.fields().iter().skip(1).map(|field| new_null_array(field.data_type(), 1));
    let report: ArrayRef = Arc::new(StringArray::from(vec![report]));
    Ok(RecordBatch::try_new(schema.clone(), [report].into_iter().chain(others).collect())?)
}

fn hand_on(rows: &RecordBatch, clustering: &Clustering, schema: &SchemaRef) -> Result<RecordBatch> {
    let days = clustering.days(rows)?.map_or_else(|| Int32Array::new_null(rows.num_rows()), Int32Array::from);
    let own = [new_null_array(&DataType::Utf8, rows.num_rows()), Arc::new(days)];
    Ok(RecordBatch::try_new(schema.clone(), [&own[..], rows.columns()].concat())?)
}

impl Report {
    fn new(task: &Task, files: Vec<DataFile>, tally: Tally, partition_by: Option<&Key>) -> Result<Self> {
        let seen = partition_by.map(|key| distinct(&key.concat(&tally.partitions)?)).transpose()?;
        let pack = |part: &ArrayRef| {
            (0..part.len()).map(|row| Blob::of_value(&ScalarValue::try_from_array(part, row)?)).collect()
        };
        Ok(Self {
            executor: task.host.id.clone(),
            files,
            left_out: tally.left_out,
            unique_keys: tally.unique_keys.condensed(),
            partitions: seen.iter().flatten().map(pack).try_collect()?,
        })
    }

    /// Reads a report, and moves what its task learnt from the rows to `tally`.
    pub fn read(json: &str, tally: &mut Tally) -> Result<Self> {
        let mut report: Self = from_json(json)?;
        tally.left_out += report.left_out;
        tally.unique_keys.absorb(std::mem::take(&mut report.unique_keys));
        if report.partitions.first().is_some_and(|values| !values.is_empty()) {
            let parts = report.partitions.iter().map(|values| Ok(ScalarValue::iter_to_array(Blob::values(values)?)?));
            tally.partitions.push(parts.collect::<Result<_>>()?);
        }
        Ok(report)
    }
}
