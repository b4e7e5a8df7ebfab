//! Where declared types meet tables: a scan's columns take them, and a query's result gives them up.

use std::collections::HashMap;
use std::slice::from_ref;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::metadata::FieldMetadata;
use datafusion::logical_expr::{LogicalPlan, TableSource, ident};
use datafusion::physical_expr::create_physical_expr;
use itertools::Itertools;

use super::nodes::{project, projection};
use super::{Relation, values_of};
use crate::Result;
use crate::dialect::declared::{recorded_name, stored};
use crate::dialect::kernels::Kernel;
use crate::dialect::kernels::zones::Fraction;
use crate::dialect::meaning::Typed;
use crate::dialect::syntax::parse_cast;
use crate::dialect::types::Narrowing;
use crate::scan::Dataset;
use incx_storage::format::{ColumnType, DECLARED_TYPE, Dialect};

/// A table's columns, each with the name of its declared type if it has one.
pub(crate) fn declared_columns(table: &Arc<dyn TableSource>) -> SchemaRef {
    let Some(dataset) = Dataset::behind(table).filter(|dataset| !dataset.declared.is_empty()) else {
        return table.schema();
    };
    let marked = |field: &FieldRef| {
        let name = dataset.declared.get(field.name()).map(|name| (DECLARED_TYPE.to_owned(), name.clone()));
        field.as_ref().clone().with_metadata(name.into_iter().collect())
    };
    Arc::new(Schema::new(table.schema().fields().iter().map(marked).collect::<Fields>()))
}

/// The type with a recorded name, unless the column has been given another type since.
pub(in crate::dialect) fn declared_type(name: &str, column: &DataType) -> Option<DataType> {
    let declared = parse_cast(name, Dialect::DuckDb).ok()?.0;
    (ColumnType::of(&stored(&declared)) == ColumnType::of(column)).then_some(declared)
}

/// The name to record for a column whose type a dialect calls `name`.
pub(crate) fn declared_name(name: &str, dialect: Dialect) -> Option<String> {
    recorded_name(&parse_cast(name, dialect).ok()?.0)
}

/// Times that were loaded rather than queried, with the digits of a second that the type called `name` keeps.
pub(crate) fn with_declared_fraction(values: ArrayRef, name: &str, dialect: Dialect) -> Result<ArrayRef> {
    match parse_cast(name, dialect)?.1 {
        Some(Narrowing::Fraction(digits)) => Fraction(digits, dialect).run(from_ref(&values), values.data_type()),
        _ => Ok(values),
    }
}

/// Rows that were loaded rather than queried, with each marked column cast to its declared type and back.
pub(crate) fn checked_into_declared(rows: &RecordBatch) -> Result<RecordBatch> {
    let (schema, mut columns) = (DFSchema::try_from(rows.schema())?, rows.columns().to_vec());
    for (field, values) in rows.schema_ref().fields().iter().zip(&mut columns) {
        let Some(declared) = marked_type(field) else { continue };
        let value = Typed::new(ident(field.name()), field.data_type().clone());
        let checked = value.cast(&declared, Dialect::DuckDb)?.cast(field.data_type(), Dialect::DuckDb)?;
        let checked = create_physical_expr(&checked.expr, &schema, &Default::default(), &Default::default())?;
        *values = checked.evaluate(rows)?.into_array(rows.num_rows())?;
    }
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

fn marked_type(field: &FieldRef) -> Option<DataType> {
    declared_type(field.metadata().get(DECLARED_TYPE)?, field.data_type())
}

impl Relation {
    /// A scan of a table, with its columns in their declared types.
    pub(super) fn with_declared_types(self, table: &Arc<dyn TableSource>) -> Result<Self> {
        let types = declared_columns(table).fields().iter().map(marked_type).collect_vec();
        if types.iter().all(Option::is_none) {
            return Ok(self);
        }
        let values = self.values().into_iter().zip(types);
        let values =
            values.map(|(value, to)| Ok(if let Some(to) = to { value.into_declared(&to)? } else { value }.expr));
        Ok(Self { plan: project(self.plan, values.collect::<Result<Vec<_>>>()?, &self.names)?, ..self })
    }
}

/// A query's rows in the types that a table stores. A column that had a declared type is marked with its name.
pub(crate) fn in_stored_types(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_explained = matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_));
    if is_explained || plan.schema().fields().iter().all(|field| recorded_name(field.data_type()).is_none()) {
        return Ok(plan);
    }
    let columns = values_of(&plan).into_iter().zip(plan.schema().fields()).map(|(value, field)| {
        let Some(name) = recorded_name(field.data_type()) else { return Ok(value.expr) };
        let mark = FieldMetadata::from(HashMap::from([(DECLARED_TYPE.to_owned(), name)]));
        Ok(value.cast(&stored(field.data_type()), Dialect::DuckDb)?.expr.alias_with_metadata(field.name(), Some(mark)))
    });
    let columns = columns.collect::<Result<_>>()?;
    projection(plan, columns)
}
