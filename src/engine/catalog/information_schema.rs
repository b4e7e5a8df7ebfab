//! `information_schema`. Tables are listed by their folders, and only those whose names pass the filters are opened.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray, new_empty_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::directory::Directory;
use crate::dialect::statement::{spell_column, spell_name, spell_type};
use crate::engine::Scope;
use crate::scan::Formula;
use crate::{Error, ErrorKind, Result};
use incx_storage::format::{Column, ColumnType, Definition, Dialect, RelationName};
use incx_storage::table::{Namespace, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Subject {
    Tables,
    Views,
    Columns,
    Schemata,
}

const TEXT: DataType = DataType::Utf8View;
const NUMBER: DataType = DataType::Int64;
const NAME_COLUMNS: [&str; 3] = ["table_catalog", "table_schema", "table_name"];

pub struct InformationSchema {
    subject: Subject,
    directory: Directory,
    within: Namespace,
    scope: Scope,
    schema: SchemaRef,
}

type Row = Vec<ScalarValue>;

fn text(value: impl Into<Option<String>>) -> ScalarValue {
    ScalarValue::Utf8View(value.into())
}

impl InformationSchema {
    /// Whether a name is of something in `information_schema`.
    pub fn is_named(parts: &[String]) -> bool {
        matches!(parts, [.., schema, _] if schema.eq_ignore_ascii_case("information_schema"))
    }

    /// The listing covers the database that `parts` names, or else the scope's.
    pub fn new(parts: &[String], directory: Directory, scope: &Scope) -> Result<Self> {
        let name = parts.last().map_or("", String::as_str);
        let subject = match name.to_ascii_lowercase().as_str() {
            "tables" => Subject::Tables,
            "views" => Subject::Views,
            "columns" => Subject::Columns,
            "schemata" => Subject::Schemata,
            _ => {
                let error = Error::query(format!("incx does not support `information_schema.{name}`"));
                return Err(error.with_hint("it has `tables`, `views`, `columns` and `schemata`"));
            }
        };
        let database = parts.first().filter(|_| parts.len() == 3).or(scope.namespace.as_ref().map(|(own, _)| own));
        let within = Namespace::new(database.map(String::as_str).as_slice());
        let own = match subject {
            Subject::Tables => vec![
                ("table_type", TEXT),
                ("row_count", NUMBER),
                ("bytes", NUMBER),
                ("clustering_key", TEXT),
                ("last_altered", ColumnType::TimestampTz.arrow()),
                ("comment", TEXT),
                ("retained_bytes", NUMBER),
            ],
            Subject::Views => vec![("view_definition", TEXT)],
            Subject::Columns => vec![
                ("column_name", TEXT),
                ("ordinal_position", NUMBER),
                ("column_default", TEXT),
                ("is_nullable", TEXT),
                ("data_type", TEXT),
                ("character_maximum_length", NUMBER),
                ("numeric_precision", NUMBER),
                ("numeric_scale", NUMBER),
                ("comment", TEXT),
            ],
            Subject::Schemata => vec![("catalog_name", TEXT), ("schema_name", TEXT)],
        };
        let names = NAME_COLUMNS.into_iter().filter(|_| subject != Subject::Schemata).map(|name| (name, TEXT));
        let fields = names.chain(own).map(|(name, kind)| Field::new(spell_name(name, scope.dialect), kind, true));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        Ok(Self { subject, directory, within, scope: scope.clone(), schema })
    }

    fn spell(&self, name: &RelationName) -> [String; 3] {
        [&name.database, &name.schema, &name.name].map(|part| spell_name(part, self.scope.dialect))
    }

    async fn batch(&self, filters: Vec<Formula>, has_retained_bytes: bool) -> Result<RecordBatch> {
        let mut rows: Vec<Row> = Vec::new();
        if self.subject == Subject::Schemata {
            let schemas = self.directory.namespaces(&self.within, 2, &self.scope).await?;
            let row =
                |schema: &Namespace| schema.0.iter().map(|part| text(spell_name(part, self.scope.dialect))).collect();
            rows.extend(schemas.iter().map(row));
        } else {
            for relation in self.directory.chosen(&self.within, |names| self.passing(names, &filters)).await? {
                let name = self.spell(relation.folder.name()).map(text);
                let own = self.rows_of(&relation, has_retained_bytes).await?;
                rows.extend(own.into_iter().map(|own| [&name[..], &own].concat()));
            }
        }
        let column = |(at, field): (usize, &Arc<Field>)| match rows.is_empty() {
            true => Ok(new_empty_array(field.data_type())),
            false => ScalarValue::iter_to_array(rows.iter().map(|row| row[at].clone())),
        };
        let columns = self.schema.fields().iter().enumerate().map(column).try_collect()?;
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn passing(&self, mut names: Vec<RelationName>, filters: &[Formula]) -> Result<Vec<RelationName>> {
        for filter in filters {
            let spelt = names.iter().map(|name| self.spell(name)).collect_vec();
            let part =
                |at: usize| Arc::new(StringViewArray::from_iter_values(spelt.iter().map(|name| &name[at]))) as ArrayRef;
            let passes = filter.evaluate_with(names.len(), &part)?;
            if let Some(passes) = passes.as_boolean_opt() {
                let mut passes = passes.iter();
                names.retain(|_| passes.next() == Some(Some(true)));
            }
        }
        Ok(names)
    }

    /// The listing's rows for a table or a view, without the columns that name it.
    async fn rows_of(&self, relation: &Snapshot, has_retained_bytes: bool) -> Result<Vec<Row>> {
        Ok(match (self.subject, &relation.state.definition) {
            (Subject::Tables, _) => {
                let retained = if has_retained_bytes { Some(relation.retained_bytes().await? as i64) } else { None };
                vec![[self.table_row(relation), vec![retained.into()]].concat()]
            }
            (Subject::Views, Definition::View(view)) => vec![vec![text(view.query.sql.trim().to_owned())]],
            (Subject::Columns, _) => match self.directory.columns(relation, &self.scope).await {
                Ok(schema) => {
                    schema.columns.iter().zip(1..).map(|(column, at)| self.column_row(relation, column, at)).collect()
                }
                // A view whose tables are gone has no columns, which is no fault of a query that lists others'.
                Err(error) if error.kind() == ErrorKind::Query => Vec::new(),
                Err(error) => return Err(error),
            },
            _ => Vec::new(),
        })
    }

    fn table_row(&self, relation: &Snapshot) -> Row {
        let state = &relation.state;
        let keys = match &state.definition {
            Definition::Table { cluster_by, .. } => Some(cluster_by),
            _ => None,
        };
        let kind = match (keys, self.directory.is_temporary(relation), self.scope.dialect) {
            (None, ..) => "VIEW",
            (_, false, _) => "BASE TABLE",
            (_, true, Dialect::Snowflake) => "TEMPORARY TABLE",
            (_, true, Dialect::DuckDb) => "LOCAL TEMPORARY",
        };
        vec![
            text(kind.to_owned()),
            keys.map(|_| state.live_rows() as i64).into(),
            keys.map(|_| state.files.iter().map(|file| file.size).sum::<u64>() as i64).into(),
            text(keys.filter(|keys| !keys.is_empty()).map(|keys| format!("LINEAR({})", keys.join(", ")))),
            ScalarValue::TimestampMicrosecond(Some(state.time.timestamp_micros()), Some("UTC".into())),
            text(None),
        ]
    }

    fn column_row(&self, relation: &Snapshot, column: &Column, position: i64) -> Row {
        let (dialect, kind) = (self.scope.dialect, column.kind.arrow());
        let (spelt, is_snowflake) = (spell_type(&kind, dialect), dialect == Dialect::Snowflake);
        let is_text = is_snowflake && column.kind == ColumnType::Text;
        let bits = kind.primitive_width().map(|bytes| 8 * bytes as i64);
        let (precision, scale) = match kind {
            DataType::Decimal128(digits, scale) => (Some(digits.into()), Some(i64::from(scale))),
            _ if kind.is_integer() => (if is_snowflake { Some(38) } else { bits }, Some(0)),
            DataType::Float32 if !is_snowflake => (Some(24), Some(0)),
            DataType::Float64 if !is_snowflake => (Some(53), Some(0)),
            _ => (None, None),
        };
        let data_type = match spelt.split_once('(') {
            _ if is_text => "TEXT",
            Some((name, _)) if is_snowflake => name,
            _ => &spelt,
        };
        vec![
            text(spell_column(&column.name, &relation.state.origin.quoted, dialect)),
            position.into(),
            text(column.default.clone()),
            text(if column.required { "NO" } else { "YES" }.to_owned()),
            text(data_type.to_owned()),
            is_text.then_some(16_777_216_i64).into(),
            precision.into(),
            scale.into(),
            text(None),
        ]
    }
}

impl fmt::Debug for InformationSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InformationSchema({:?})", self.subject)
    }
}

impl TableProvider for InformationSchema {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DfResult<Vec<TableProviderFilterPushDown>> {
        Ok(filters.iter().map(|_| TableProviderFilterPushDown::Inexact).collect())
    }

    fn scan<'a: 'future, 'b: 'future, 'c: 'future, 'd: 'future, 'future>(
        &'a self,
        session: &'b dyn Session,
        projection: Option<&'c Vec<usize>>,
        filters: &'d [Expr],
        _limit: Option<usize>,
    ) -> BoxFuture<'future, DfResult<Arc<dyn ExecutionPlan>>> {
        let formula =
            |filter: &Expr| Formula::new(session, filter, &DFSchema::try_from(self.schema.clone()).ok()?).ok();
        let formulas = filters.iter().filter(|filter| !filter.is_volatile()).filter_map(formula);
        let on_names = formulas.filter(|formula| formula.columns.iter().all(|&at| at < NAME_COLUMNS.len())).collect();
        async move {
            // That column is the last, and costs a listing of each table.
            let has_retained_bytes =
                projection.is_none_or(|columns| columns.contains(&(self.schema.fields().len() - 1)));
            let batch = self.batch(on_names, has_retained_bytes).await?;
            Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], self.schema.clone(), projection.cloned())? as _)
        }
        .boxed()
    }
}
