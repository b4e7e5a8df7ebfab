//! dbt's `adapter`. While the project is being parsed it touches no lake, and finds nothing.

use minijinja::Value;

use super::Relation;
use super::column::Column;
use super::relation::quoted;
use super::table::Table;
use crate::template::Warehouse;
use crate::template::eval::{Callee, Machine};
use crate::template::limits::spend;
use crate::template::macros::DBT;
use crate::template::python::{Arguments, Dict, Given, Shape, items, text};
use crate::{Dialect, Error, RelationName, Result};

/// What one question to the lake counts as, so that a loop of queries ends too.
const STEPS_PER_QUERY: usize = 2_000;

/// The methods that dbt's adapters hand to a macro of the same name, which the root project may replace.
const DONE_BY_MACROS: [&str; 4] = ["get_columns_in_relation", "drop_relation", "truncate_relation", "rename_relation"];

impl<'a> Machine<'a> {
    /// The project's macro for one of the adapter's methods. The built-in macros get the method itself.
    pub(super) fn adapter_macro(&self, name: &str) -> Option<Value> {
        let globals = self.session.globals();
        if !DONE_BY_MACROS.contains(&name) || self.session.is_parsing() || self.macro_package == Some(DBT) {
            return None;
        }
        let found = globals.macros.own(&globals.project_name, name).or_else(|| globals.macros.member(DBT, name))?;
        (!globals.macros.is_built_in(found.index)).then(|| Callee::Macro(found).into())
    }

    pub(super) fn adapter(&self, name: &str, arguments: &Arguments) -> Result<Value> {
        let dialect = self.dialect()?;
        let (first, none) = (arguments.first(), Value::from(()));
        let columns = |columns: Vec<Column>| Shape::List.of(columns.into_iter().map(Value::from_object));
        Ok(match name {
            "dispatch" => self.dispatch(arguments)?,
            "type" => dialect.to_string().into(),
            "date_function" => "now()".into(),
            "quote_as_configured" if dialect == Dialect::Snowflake => first,
            "quote" | "quote_as_configured" => quoted(&text(&first)?).into(),
            "quote_seed_column" => {
                let [column, quote] = arguments.bind(["column", "quote_config"])?;
                let is_quoted = quote.given().map_or(dialect != Dialect::Snowflake, Value::is_true);
                if is_quoted { quoted(&text(&column)?).into() } else { column }
            }
            "convert_type" => {
                let [table, column] = arguments.bind(["agate_table", "col_idx"])?;
                table.downcast_object_ref::<Table>().map(|table| table.sql_type(&column)).transpose()?.into()
            }
            // There is no cache and no open transaction, and text has no length to widen.
            "cache_added"
            | "cache_dropped"
            | "cache_renamed"
            | "commit"
            | "verify_database"
            | "expand_target_column_types" => "".into(),
            "execute" | "add_query" => {
                let sql = arguments.get(0, "sql").cloned().unwrap_or_default();
                self.run_sql(&text(&sql)?, name == "execute" && arguments.get(2, "fetch").is_some_and(Value::is_true))?
            }
            _ if self.session.is_parsing() && (name.contains("column") || name.starts_with("list")) => {
                columns(Vec::new())
            }
            _ if self.session.is_parsing() => none,
            "get_relation" => {
                let [database, schema, identifier, _] =
                    arguments.bind(["database", "schema", "identifier", "needs_information"])?;
                self.existing(&Relation::from_parts([&database, &schema, &identifier], dialect)?)?
                    .map(Value::from_object)
                    .into()
            }
            "already_exists" => {
                let [schema, table] = arguments.bind(["schema", "name"])?;
                self.existing(&Relation::from_parts([&none, &schema, &table], dialect)?)?.is_some().into()
            }
            "get_columns_in_table" => {
                let [schema, table] = arguments.bind(["schema", "identifier"])?;
                columns(self.columns_in(&Relation::from_parts([&none, &schema, &table], dialect)?)?)
            }
            "get_column_schema_from_query" => columns(self.columns_of(&text(&first)?)?),
            "load_relation" => self.existing(Relation::of(&first)?)?.map(Value::from_object).into(),
            "get_columns_in_relation" => columns(self.columns_in(Relation::of(&first)?)?),
            "get_missing_columns" => {
                let [from, to] = arguments.bind(["from_relation", "to_relation"])?;
                let (mut missing, present) =
                    (self.columns_in(Relation::of(&from)?)?, self.columns_in(Relation::of(&to)?)?);
                missing.retain(|column| !present.iter().any(|other| other.name.eq_ignore_ascii_case(&column.name)));
                columns(missing)
            }
            "list_relations_without_caching" => self.relations_in(Relation::of(&first)?)?,
            "list_relations" => {
                let [database, schema] = arguments.bind(["database", "schema"])?;
                self.relations_in(&Relation::from_parts([&database, &schema, &none], dialect)?)?
            }
            "list_schemas" => Shape::List.of(self.schemas(&first)?),
            "check_schema_exists" => {
                let [database, schema] = arguments.bind(["database", "schema"])?;
                let sought = text(&schema)?;
                self.schemas(&database)?.iter().any(|schema| schema.to_string().eq_ignore_ascii_case(&sought)).into()
            }
            _ => self.change(name, arguments)?,
        })
    }

    fn dialect(&self) -> Result<Dialect> {
        Ok(self.session.node("adapter")?.dialect)
    }

    fn dispatch(&self, arguments: &Arguments) -> Result<Value> {
        let [name, namespace] = arguments.bind(["macro_name", "macro_namespace"])?;
        let (name, namespace) = (name.string()?, namespace.given().map(Value::string).transpose()?);
        let (macros, dialect) = (&self.session.globals().macros, self.dialect()?);
        let found = macros.dispatch(name, namespace, self.session.package());
        let found = found.or_else(|| macros.dispatch(name, namespace, self.macro_package?));
        found.map(|found| Callee::Macro(found).into()).ok_or_else(|| {
            let within = namespace.map(|namespace| format!(" for the namespace `{namespace}`")).unwrap_or_default();
            Error::query(format!("there is no macro `{dialect}__{name}` or `default__{name}`{within}"))
                .with_hint("define one of them, or check `dispatch:` in dbt_project.yml")
        })
    }

    fn warehouse(&self) -> Result<&'a dyn Warehouse> {
        spend(STEPS_PER_QUERY)?;
        let warehouse = self.session.node("adapter")?.warehouse;
        warehouse.ok_or_else(|| Error::query("this Jinja queries the lake, and none is open here"))
    }

    /// Runs SQL, and gives dbt's response and table.
    fn run_sql(&self, sql: &str, fetch: bool) -> Result<Value> {
        if self.session.is_parsing() {
            return Ok(Shape::Tuple.of([().into(), Table::value(None, self.dialect()?)?]));
        }
        let answer = self.warehouse()?.execute(sql, fetch).map_err(|error| in_query(error, sql))?;
        self.session.observed.borrow_mut().logs.extend_from_slice(&answer.notices);
        let response = response(answer.command.into(), answer.command.into(), answer.rows_affected.into());
        Ok(Shape::Tuple.of([response, Table::value(Some(&answer), self.dialect()?)?]))
    }

    /// A relation's name, whose missing parts are the target's.
    fn full_name(&self, relation: &Relation) -> RelationName {
        let target = self.session.globals().target.clone().unwrap_or_default();
        let or_target =
            |part: Option<String>, key| part.unwrap_or_else(|| target.get_attr(key).unwrap_or_default().to_string());
        let [database, schema, name] = relation.parts();
        RelationName::new(or_target(database, "database"), or_target(schema, "schema"), name.unwrap_or_default())
    }

    /// A relation as the lake reports it. Snowflake reports names in upper case.
    fn reported(&self, name: &RelationName, kind: &str) -> Result<Relation> {
        let dialect = self.dialect()?;
        let spell = |part: &String| if dialect == Dialect::Snowflake { part.to_uppercase() } else { part.clone() };
        let name = RelationName::new(spell(&name.database), spell(&name.schema), spell(&name.name));
        Ok(Relation::stored(&name, [None; 3], dialect).of_kind(kind))
    }

    fn existing(&self, relation: &Relation) -> Result<Option<Relation>> {
        let name = self.full_name(relation);
        match self.session.node("adapter")?.host.files_named(&name)? {
            Some(files) => Ok(Some(files)),
            None if name.name.is_empty() => Ok(None),
            None => self.warehouse()?.kind(&name)?.map(|kind| self.reported(&name, kind)).transpose(),
        }
    }

    fn columns_in(&self, relation: &Relation) -> Result<Vec<Column>> {
        let Some(existing) = self.existing(relation)? else { return Ok(Vec::new()) };
        self.columns_of(&format!("select * from {} limit 0", existing.sql()))
    }

    fn columns_of(&self, sql: &str) -> Result<Vec<Column>> {
        let (described, dialect) =
            (self.warehouse()?.columns(sql).map_err(|error| in_query(error, sql))?, self.dialect()?);
        Ok(described.iter().map(|(name, spelt)| Column::described(name, spelt, dialect)).collect())
    }

    fn relations_in(&self, schema: &Relation) -> Result<Value> {
        let name = self.full_name(schema);
        let found = self.warehouse()?.relations(&name.database, &name.schema)?;
        let found = found.iter().map(|(name, kind)| self.reported(name, kind).map(Value::from_object));
        Ok(Shape::List.of(found.collect::<Result<Vec<_>>>()?))
    }

    fn schemas(&self, database: &Value) -> Result<Vec<Value>> {
        let database =
            self.full_name(&Relation::from_parts([database, &().into(), &().into()], self.dialect()?)?).database;
        let within = if self.dialect()? == Dialect::Snowflake { quoted(&database) + "." } else { String::new() };
        let sql = format!("select catalog_name, schema_name from {within}information_schema.schemata order by 2");
        let rows = items(&self.run_sql(&sql, true)?.get_item_by_index(1).unwrap_or_default())?;
        let cell = |row: &Value, index| row.get_item_by_index(index).unwrap_or_default();
        let own = rows.iter().filter(|row| cell(row, 0).to_string().eq_ignore_ascii_case(&database));
        Ok(own.map(|row| cell(row, 1)).collect())
    }

    /// Creates, drops, empties or renames something.
    fn change(&self, action: &str, arguments: &Arguments) -> Result<Value> {
        let name = self.full_name(Relation::of(arguments.get(0, "from_relation").unwrap_or(&arguments.first()))?);
        let (table, schema) = (name.quoted(), [quoted(&name.database), quoted(&name.schema)].join("."));
        let kind = || Ok::<_, Error>(self.warehouse()?.kind(&name)?.unwrap_or("table"));
        let sql = match action {
            "create_schema" => format!("create schema if not exists {schema}"),
            "drop_schema" => format!("drop schema if exists {schema} cascade"),
            "drop_relation" => format!("drop {} if exists {table}", kind()?),
            "truncate_relation" => format!("truncate table {table}"),
            _ => {
                let to = self.full_name(Relation::of(&arguments.bind(["from_relation", "to_relation"])?[1])?);
                // DuckDB renames within the table's schema, and Snowflake into the one in use.
                let to = if self.dialect()? == Dialect::Snowflake { to.quoted() } else { quoted(&to.name) };
                format!("alter {} {table} rename to {to}", kind()?)
            }
        };
        self.run_sql(&sql, false).map(|_| ().into())
    }

    pub(super) fn store_result(&self, function: &str, arguments: &Arguments) -> Result<Value> {
        let [name, response, table] = match function {
            "store_result" => arguments.bind(["name", "response", "agate_table"])?,
            _ => {
                let [name, message, code, rows, table] =
                    arguments.bind(["name", "message", "code", "rows_affected", "agate_table"])?;
                [name, response(message, code, rows), table]
            }
        };
        let table = table.given().cloned().map_or_else(|| Table::value(None, self.dialect()?), Ok)?;
        let data =
            items(&table)?.into_iter().map(|row| Ok(Shape::Tuple.of(items(&row)?))).collect::<Result<Vec<_>>>()?;
        let result = Dict::of([("response", response), ("data", Shape::List.of(data)), ("table", table)]);
        self.session.memory.borrow_mut().results.insert(text(&name)?.into_owned(), result);
        Ok("".into())
    }
}

fn response(message: Value, code: Value, rows_affected: Value) -> Value {
    Dict::of([("_message", message.or_none()), ("code", code.or_none()), ("rows_affected", rows_affected.or_none())])
}

/// Shows the line of a macro's query that is at fault, since that text is in no file.
fn in_query(error: Error, sql: &str) -> Error {
    let line = error.sql_position().and_then(|position| sql.lines().nth(position.line.saturating_sub(1)));
    let line = line.or_else(|| sql.lines().find(|line| !line.trim().is_empty())).unwrap_or_default();
    let shown: String = line.trim().chars().take(100).collect();
    error.at_sql(None).context(format!("in the query at `{shown}`"))
}
