//! A database of the lake, in the caller's own DataFusion session. No hook that writes is implemented, so all refuse.
//!
//! A table is scanned by the caller's plan. A view runs in our session, since its meaning needs our planner.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, Session as Caller, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::StreamingTableExec;
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, TryFutureExt};
use itertools::Itertools;

use super::RowStream;
use super::stream::plain_times;
use crate::engine::operators::StreamSource;
use crate::engine::runtime::{roomy, with_room};
use crate::engine::{Progress, Session};
use crate::scan::{adapt, batch_of};
use crate::{Engine, Error, RelationName, Result, Scope};
use incx_storage::table::Namespace;
use incx_storage::time::{has_nanos, holds};

impl Engine {
    /// One database of the lake as a read-only catalog, for `SessionContext::register_catalog`.
    ///
    /// Each query reads the tables and views as they are when it is planned. Listings show those that exist now.
    pub async fn catalog(&self, database: &str) -> Result<Arc<dyn CatalogProvider>> {
        let (database, session) = (database.to_lowercase(), Session::new(self, &Scope::default(), Progress::default()));
        let found = session.catalog.directory().relations(&Namespace::new(&[database.as_str()])).await?;
        let listed = found.iter().map(|relation| relation.folder.name().clone()).collect();
        Ok(Arc::new(Listing { engine: self.clone(), database, schema: String::new(), listed }))
    }
}

/// A database, or one schema of it.
#[derive(Clone)]
struct Listing {
    engine: Engine,
    database: String,
    schema: String,
    listed: Arc<[RelationName]>,
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listing({}.{})", self.database, self.schema)
    }
}

impl CatalogProvider for Listing {
    fn schema_names(&self) -> Vec<String> {
        self.listed.iter().map(|name| name.schema.clone()).dedup().collect()
    }

    /// Any schema may have tables by the time that it is asked for one.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Self { schema: name.to_lowercase(), ..self.clone() }))
    }
}

#[async_trait]
impl SchemaProvider for Listing {
    fn table_names(&self) -> Vec<String> {
        self.listed.iter().filter(|name| name.schema == self.schema).map(|name| name.name.clone()).collect()
    }

    async fn table(&self, name: &str) -> DfResult<Option<Arc<dyn TableProvider>>> {
        Ok(open(&self.engine, RelationName::new(&self.database, &self.schema, name)).await?)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().contains(&name.to_lowercase())
    }
}

fn open(engine: &Engine, name: RelationName) -> BoxFuture<'_, Result<Option<Arc<dyn TableProvider>>>> {
    Box::pin(roomy(async move {
        let mut session = Session::new(engine, &Scope::default(), Progress::default());
        let Some(snapshot) = session.catalog.snapshot(&name).await? else { return Ok(None) };
        // Times in nanoseconds are converted on their way out, which a view does.
        if snapshot.state.schema().is_some_and(|table| !table.columns.iter().any(|column| column.kind.has_nanos())) {
            return Ok(Some(Arc::new(session.catalog.table(&name, &snapshot)) as Arc<dyn TableProvider>));
        }
        let all = format!("select * from {}", name.folded().quoted());
        let plan = session.resolve(&all.as_str().into()).await.map_err(|error| error.at_sql(None))?;
        let fields =
            plan.schema().fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let schema = plain_times(&Arc::new(Schema::new(fields.collect_vec())));
        Ok(Some(Arc::new(View { session: Arc::new(session), plan, schema }) as Arc<dyn TableProvider>))
    }))
}

struct View {
    session: Arc<Session>,
    plan: LogicalPlan,
    schema: SchemaRef,
}

impl View {
    fn narrowed(&self, projection: Option<&Vec<usize>>, filters: &[Expr]) -> DfResult<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let whole = LogicalPlanBuilder::from(self.plan.clone());
        let plan = filters.iter().cloned().try_fold(whole, |plan, filter| plan.filter(filter))?;
        let (schema, plan) = (Arc::new(self.schema.project(&columns)?), plan.select(columns)?.build()?);
        let (session, declared) = (self.session.clone(), schema.clone());
        let read = move || rows_of(session.clone(), with_room(|| plan.clone()), declared.clone());
        let rows = Arc::new(StreamSource::new(schema.clone(), read));
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![rows], None, [], false, None)?))
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("View")
    }
}

impl TableProvider for View {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    /// Only plain comparisons, which prune, and which need nothing of the caller's session.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DfResult<Vec<TableProviderFilterPushDown>> {
        let is_foreign = |part: &Expr| {
            Ok(match part {
                Expr::BinaryExpr(pair) => pair.op.is_numerical_operators(),
                Expr::Column(column) => {
                    self.schema.field_with_name(&column.name).is_ok_and(|field| holds(field.data_type(), has_nanos))
                }
                Expr::Literal(..) | Expr::InList(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => false,
                _ => true,
            })
        };
        let support = |filter: &&Expr| match filter.exists(is_foreign)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Inexact),
        };
        filters.iter().map(support).collect()
    }

    fn scan<'a: 'future, 'b: 'future, 'c: 'future, 'd: 'future, 'future>(
        &'a self,
        _: &'b dyn Caller,
        projection: Option<&'c Vec<usize>>,
        filters: &'d [Expr],
        _limit: Option<usize>,
    ) -> BoxFuture<'future, DfResult<Arc<dyn ExecutionPlan>>> {
        Box::pin(std::future::ready(with_room(|| self.narrowed(projection, filters))))
    }
}

/// Runs a view's plan, and gives its rows the types that the caller was told of.
fn rows_of(session: Arc<Session>, plan: LogicalPlan, schema: SchemaRef) -> impl Stream<Item = Result<RecordBatch>> {
    let start = async move {
        let planned = session.prepare(plan).await?;
        Ok::<_, Error>(RowStream::from(session.execute(&planned.plan).await?).with_plain_times())
    };
    roomy(start).try_flatten_stream().map(move |batch| {
        let batch = batch?;
        let arrays = batch.columns().iter().zip(schema.fields()).map(|(values, to)| adapt(values, to.data_type()));
        batch_of(schema.clone(), arrays.try_collect()?, batch.num_rows())
    })
}
