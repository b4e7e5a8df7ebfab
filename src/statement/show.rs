//! `describe` and `show`, with the first columns that each dialect gives them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::comparison::ilike;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream;
use itertools::Itertools;

use super::work::Work;
use crate::dialect::statement::{Listing, Name, Object, spell_column, spell_name, spell_type};
use crate::engine::{RelationKind, Session};
use crate::{Error, Result};
use incx_storage::format::{Dialect, Query, RelationName};
use incx_storage::table::{Namespace, Snapshot};

type Cells = Vec<Option<String>>;

/// A column, as `describe` shows it.
struct Described {
    name: String,
    kind: String,
    required: bool,
    default: Option<String>,
}

/// The names and types of a query's columns, as the dialect spells them.
pub async fn query_columns(session: &mut Session, query: &Query) -> Result<Vec<(String, String)>> {
    let (plan, dialect) = (session.resolve(query).await?, session.scope.dialect);
    let (fields, quoted) = (plan.schema().fields().iter(), session.catalog.directory().quoted_columns(query, dialect));
    Ok(fields
        .map(|field| (spell_column(field.name(), &quoted, dialect), spell_type(field.data_type(), dialect)))
        .collect())
}

impl Work<'_> {
    pub async fn describe(&mut self, name: &Name) -> Result<()> {
        let (_, columns) = self.columns_of(name).await?;
        self.describe_columns(columns)
    }

    pub async fn describe_query(&mut self, sql: &str) -> Result<()> {
        let query = self.query(sql);
        let columns = query_columns(&mut self.session, &query).await?;
        let described = |(name, kind)| Described { name, kind, required: false, default: None };
        self.describe_columns(columns.into_iter().map(described).collect())
    }

    async fn columns_of(&mut self, name: &Name) -> Result<(RelationName, Vec<Described>)> {
        let (catalog, dialect) = (&mut self.session.catalog, self.session.scope.dialect);
        let (full, table) = catalog.find(&self.session.scope, &name.parts).await.map_err(|error| name.blame(error))?;
        let schema = catalog.directory().columns(&table, &self.session.scope).await?;
        let columns = schema.columns.into_iter().map(|column| Described {
            name: spell_column(&column.name, &table.state.origin.quoted, dialect),
            kind: spell_type(&column.kind.arrow(), dialect),
            required: column.required,
            default: column.default,
        });
        Ok((full, columns.collect()))
    }

    fn describe_columns(&mut self, columns: Vec<Described>) -> Result<()> {
        let dialect = self.session.scope.dialect;
        let row = |Described { name, kind, required, default }| {
            let word = |word: &str| Some(word.to_owned());
            match dialect {
                Dialect::Snowflake => {
                    vec![Some(name), Some(kind), word("COLUMN"), word(if required { "N" } else { "Y" }), default]
                }
                Dialect::DuckDb => {
                    vec![Some(name), Some(kind), word(if required { "NO" } else { "YES" }), None, default, None]
                }
            }
        };
        let header = match dialect {
            Dialect::Snowflake => "name type kind null? default",
            Dialect::DuckDb => "column_name column_type null key default extra",
        };
        self.answer_with(header, columns.into_iter().map(row).collect(), None)
    }

    pub async fn show(
        &mut self,
        listing: Listing,
        like: Option<&str>,
        within: Option<&(Option<Object>, Option<Name>)>,
    ) -> Result<()> {
        let (scope, directory) = (self.session.scope.clone(), self.session.catalog.directory());
        let spell = |names: &[&str]| names.iter().map(|name| Some(spell_name(name, scope.dialect))).collect_vec();
        let (object, name) = within.map_or((None, None), |(object, name)| (*object, name.as_ref()));
        if listing == Listing::Columns {
            let name =
                name.ok_or_else(|| Error::query("`show columns` needs a table").with_hint("add `in` and its name"))?;
            let (table, columns) = self.columns_of(name).await?;
            let row = |column: Described| {
                [spell(&[&table.name, &table.schema, &column.name]), vec![Some(column.kind)]].concat()
            };
            let rows = columns.into_iter().map(row).collect();
            return self.answer_with("table_name schema_name column_name data_type", rows, like.map(|like| (2, like)));
        }
        let object = object.unwrap_or(if listing == Listing::Schemas { Object::Database } else { Object::Schema });
        let namespace = match (name, &scope.namespace) {
            (Some(name), _) => self.existing_namespace(object, name).await.map_err(|error| name.blame(error))?,
            _ if matches!(listing, Listing::Databases | Listing::AllObjects) => Namespace::default(),
            (None, Some((database, _))) if object == Object::Database => Namespace::new(&[database]),
            (None, Some((database, schema))) => Namespace::new(&[database, schema]),
            (None, None) => Namespace::default(),
        };
        let like = like.map(|like| (0, like));
        if matches!(listing, Listing::Databases | Listing::Schemas) {
            let found = directory.namespaces(&namespace, 1 + usize::from(listing == Listing::Schemas), &scope).await?;
            let row = |Namespace(parts): &Namespace| spell(&parts.iter().map(String::as_str).collect_vec());
            let mut rows = found.iter().map(row).collect_vec();
            rows.iter_mut().filter(|_| scope.dialect == Dialect::Snowflake).for_each(|row| row.reverse());
            let header = match (listing, scope.dialect) {
                (Listing::Schemas, Dialect::Snowflake) => "name database_name",
                (Listing::Schemas, Dialect::DuckDb) => "database_name schema_name",
                (_, Dialect::Snowflake) => "name",
                (_, Dialect::DuckDb) => "database_name",
            };
            return self.answer_with(header, rows, like);
        }
        let is_wanted = |relation: &&Snapshot| match listing {
            Listing::Tables => RelationKind::of(relation) == RelationKind::Table,
            Listing::Views => RelationKind::of(relation) == RelationKind::View,
            _ => true,
        };
        let row = |relation: &Snapshot| {
            let (RelationName { database, schema, name }, rows) = (relation.folder.name(), relation.state.live_rows());
            let (kind, rows) = relation.state.schema().map_or(("VIEW", None), |_| ("TABLE", Some(rows.to_string())));
            match listing {
                Listing::AllObjects => spell(&[database, schema, name]),
                _ => [spell(&[name, database, schema, kind]), vec![rows]].concat(),
            }
        };
        let header = match (listing, scope.dialect) {
            (Listing::AllObjects, _) => "database schema name",
            (_, Dialect::Snowflake) => "name database_name schema_name kind rows",
            (_, Dialect::DuckDb) => "name",
        };
        let rows = directory.relations(&namespace).await?.iter().filter(is_wanted).map(row).collect();
        self.answer_with(header, rows, like)
    }

    /// Answers with the columns that the header names, and the rows whose cell in one of them is like a pattern.
    pub fn answer_with(&mut self, header: &str, rows: Vec<Cells>, like: Option<(usize, &str)>) -> Result<()> {
        let column =
            |at: usize| Arc::new(rows.iter().map(|row| row[at].as_deref()).collect::<StringViewArray>()) as ArrayRef;
        let mut batch = RecordBatch::try_from_iter(header.split(' ').enumerate().map(|(at, name)| (name, column(at))))?;
        if let Some((at, pattern)) = like {
            batch = filter_record_batch(&batch, &ilike(batch.column(at), &StringViewArray::new_scalar(pattern))?)?;
        }
        self.answer(Box::pin(RecordBatchStreamAdapter::new(batch.schema(), stream::iter([Ok(batch)]))));
        Ok(())
    }
}
