//! One version of a table, as `delta_kernel` reads it. The kernel sees the table's folder as the root of a disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::json::LineDelimitedWriter;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::schema::{DataType, PrimitiveType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, KernelError, KernelResult, Snapshot};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::TaskExecutor;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use itertools::Itertools;
use roaring::RoaringBitmap;
use serde::Deserialize;
use tokio::runtime::{EnterGuard, Handle};
use url::Url;

use super::actions::{Add, Definition, Listing, Vector};
use crate::scan::external::{Columns, unsupported};
use crate::scan::parquet_file::Mapped;
use crate::{Error, Result};
use incx_storage::format::{ColumnType, Moment, find_name};
use incx_storage::store::Place;

const ROOT: &str = "file:///";

/// Runs the kernel's requests on our runtime, from a thread that may block.
struct Runtime(Handle);

impl TaskExecutor for Runtime {
    type Guard<'a> = EnterGuard<'a>;

    fn block_on<T: Future<Output: Send + 'static> + Send + 'static>(&self, task: T) -> T::Output {
        self.0.block_on(task)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: F) {
        self.0.spawn(task);
    }

    fn spawn_blocking<T: FnOnce() -> R + Send + 'static, R: Send + 'static>(
        &self,
        task: T,
    ) -> BoxFuture<'_, KernelResult<R>> {
        self.0.spawn_blocking(task).map_err(KernelError::join_failure).boxed()
    }

    fn enter(&self) -> EnterGuard<'_> {
        self.0.enter()
    }
}

fn engine(table: &Place) -> impl Engine + use<> {
    DefaultEngineBuilder::new(table.as_store()).with_task_executor(Arc::new(Runtime(Handle::current()))).build()
}

/// The version at a moment, or the latest.
pub async fn listing(table: &Place, moment: Option<Moment>) -> Result<Listing> {
    if table.child("_delta_log").names_after("!").await?.is_empty() {
        return Err(Error::query(format!("`{table}` is not a Delta table: it has no `_delta_log`"))
            .with_hint("give the folder that holds `_delta_log`"));
    }
    let (engine, table) = (engine(table), table.clone());
    tokio::task::spawn_blocking(move || {
        let snapshot = snapshot(&engine, moment).map_err(|error| failure(&table, error))?;
        let (version, definition) = (snapshot.version() as i64, Arc::new(definition(&table, &snapshot)?));
        Ok(Listing { version, definition, files: files(&engine, snapshot).map_err(|error| failure(&table, error))? })
    })
    .await?
}

fn snapshot(engine: &dyn Engine, moment: Option<Moment>) -> KernelResult<Arc<Snapshot>> {
    let latest = || Snapshot::builder_for(ROOT).build(engine);
    let version = match moment {
        None => return latest(),
        Some(Moment::Version(version)) => version,
        Some(Moment::Time(time)) => {
            latest_version_as_of(&*latest()?, engine, time.timestamp_millis(), HistoryCommitType::Recreatable)?.version
        }
    };
    Snapshot::builder_for(ROOT).at_version(version).build(engine)
}

fn files(engine: &dyn Engine, snapshot: Arc<Snapshot>) -> KernelResult<BTreeMap<String, Arc<Add>>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Row {
        #[serde(flatten)]
        file: Add,
        file_constant_values: Option<Add>,
    }
    let (scan, mut files) = (snapshot.scan_builder().without_row_transforms().build()?, BTreeMap::new());
    for rows in scan.scan_metadata(engine)? {
        let rows = ArrowEngineData::try_from_engine_data(rows?.scan_files.apply_selection_vector()?)?;
        let mut text = LineDelimitedWriter::new(Vec::new());
        text.write(rows.record_batch())?;
        for row in serde_json::Deserializer::from_slice(&text.into_inner()).into_iter() {
            let Row { file, file_constant_values } = row?;
            let partition_values = file_constant_values.and_then(|constants| constants.partition_values);
            files.insert(file.path.clone(), Arc::new(Add { partition_values, ..file }));
        }
    }
    Ok(files)
}

fn definition(table: &Place, snapshot: &Snapshot) -> Result<Definition> {
    let (config, schema) = (snapshot.table_configuration(), snapshot.schema());
    let mode = config.column_mapping_mode();
    let columns = schema.fields().map(|field| {
        column(field, mode).map_err(|kind| unsupported(table, format!("the column `{}` of type {kind}", field.name())))
    });
    let (kinds, fields): (Vec<_>, Vec<_>) = columns.process_results(|columns| columns.unzip())?;
    let position = |name: &String| {
        let found = find_name(fields.iter().map(|field| field.name.as_str()), name);
        found.ok_or_else(|| Error::damaged(format!("`{table}` is partitioned by `{name}`, which is not a column")))
    };
    Ok(Definition {
        id: config.metadata().id().to_owned(),
        physical_names: schema.fields().map(|field| field.physical_name(mode).to_owned()).collect(),
        partitioned_by: config.logical_partition_columns().iter().map(position).try_collect()?,
        is_mapped: mode != ColumnMappingMode::None,
        columns: Columns { kinds, fields: fields.into() },
    })
}

/// The error is a type that is not read.
fn column(field: &StructField, mode: ColumnMappingMode) -> Result<(ColumnType, Mapped), String> {
    let (kind, fields) = kind_of(field.data_type(), mode)?;
    let id = field.column_mapping_id().filter(|_| mode == ColumnMappingMode::Id).map(|id| id as i32);
    let stored_as = id.is_none().then(|| field.physical_name(mode).to_owned()).into_iter().collect();
    Ok((kind, Mapped { name: field.name().clone(), id, stored_as, fields }))
}

fn kind_of(kind: &DataType, mode: ColumnMappingMode) -> Result<(ColumnType, Vec<Mapped>), String> {
    let primitive = match kind {
        DataType::Primitive(primitive) => primitive,
        DataType::Array(list) => {
            return kind_of(&list.element_type, mode).map(|(item, fields)| (ColumnType::List(item.into()), fields));
        }
        DataType::Map(map) => {
            let ((key, in_key), (value, in_value)) = (kind_of(&map.key_type, mode)?, kind_of(&map.value_type, mode)?);
            return Ok((ColumnType::Map(key.into(), value.into()), Mapped::of_map(in_key, in_value)));
        }
        DataType::Struct(members) => {
            let members: Vec<_> = members.fields().map(|member| column(member, mode)).try_collect()?;
            let kinds = members.iter().map(|(kind, member)| (member.name.clone(), kind.clone())).collect();
            return Ok((ColumnType::Struct(kinds), members.into_iter().map(|(_, member)| member).collect()));
        }
        other => return Err(other.to_string()),
    };
    let kind = match primitive {
        PrimitiveType::String => ColumnType::Text,
        PrimitiveType::Long => ColumnType::Int64,
        PrimitiveType::Integer => ColumnType::Int32,
        PrimitiveType::Short => ColumnType::Int16,
        PrimitiveType::Byte => ColumnType::Int8,
        PrimitiveType::Float => ColumnType::Float32,
        PrimitiveType::Double => ColumnType::Float64,
        PrimitiveType::Boolean => ColumnType::Boolean,
        PrimitiveType::Binary => ColumnType::Binary,
        PrimitiveType::Date => ColumnType::Date,
        PrimitiveType::Timestamp => ColumnType::TimestampTz,
        PrimitiveType::TimestampNtz => ColumnType::Timestamp,
        PrimitiveType::Void => ColumnType::Null,
        PrimitiveType::Decimal(decimal) => ColumnType::Decimal(decimal.precision(), decimal.scale() as i8),
        other => return Err(other.to_string()),
    };
    Ok((kind, Vec::new()))
}

/// A partition's value for a column of some type.
pub fn partition_value(text: &str, kind: &ColumnType) -> KernelResult<arrow::array::ArrayRef> {
    let primitive = match kind {
        ColumnType::Int8 | ColumnType::Int16 | ColumnType::Int32 | ColumnType::Int64 => PrimitiveType::Long,
        ColumnType::Float32 => PrimitiveType::Float,
        ColumnType::Float64 => PrimitiveType::Double,
        ColumnType::Boolean => PrimitiveType::Boolean,
        ColumnType::Binary => PrimitiveType::Binary,
        ColumnType::Date => PrimitiveType::Date,
        ColumnType::TimestampTz => PrimitiveType::Timestamp,
        ColumnType::Timestamp => PrimitiveType::TimestampNtz,
        ColumnType::Decimal(digits, scale) => PrimitiveType::decimal(*digits, *scale as u8)?,
        _ => PrimitiveType::String,
    };
    primitive.parse_scalar(text)?.to_array(1)
}

/// Where a deletion vector is.
pub enum Stored {
    Inline(RoaringBitmap),
    /// In the file at a path from the table, or at a URL. Either is percent-encoded.
    InFile(String),
}

pub fn find_vector(table: &Place, vector: &Vector) -> Result<Stored> {
    let found = || {
        let Vector { storage_type, path_or_inline_dv: text, offset, size_in_bytes, cardinality } = vector;
        let vector =
            DeletionVectorDescriptor::try_new(storage_type.parse()?, text, *offset, *size_in_bytes, *cardinality)?;
        let root = Url::parse(ROOT)?;
        Ok(match vector.absolute_path(&root)? {
            Some(_) if storage_type == "p" => Stored::InFile(text.clone()),
            Some(url) => Stored::InFile(url.path().trim_start_matches('/').to_owned()),
            None => {
                let positions = vector.read(engine(table).storage_handler(), &root)?;
                Stored::Inline(positions.iter().map(|position| position as u32).collect())
            }
        })
    };
    found().map_err(|error| failure(table, error))
}

fn failure(table: &Place, error: KernelError) -> Error {
    match error {
        KernelError::Backtraced { source, .. } => failure(table, *source),
        KernelError::ObjectStore(error) => table.failed("read", &error),
        KernelError::Unsupported(what) => Error::query(format!("incx does not support a feature of `{table}`: {what}")),
        // A request's URL and its reply can be among the causes, and can quote a token.
        other => {
            let cause = other.to_string().replace(ROOT, "");
            Error::data(format!(
                "cannot read the Delta log of `{table}`: {}",
                cause.split(" http").next().unwrap_or_default()
            ))
        }
    }
}
