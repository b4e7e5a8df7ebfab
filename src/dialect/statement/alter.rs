//! `alter`, and what it makes of a table's definition.

use arrow::datatypes::Field;
use datafusion::sql::sqlparser::ast::Expr;

use super::compose::{default_of, quoted};
use super::reader::Reader;
use super::{Change, ColumnDefinition, ColumnKind, Name, Object, Statement};
use crate::dialect::refusal::unsupported;
use crate::{Error, Result};
use incx_storage::format::{ColumnType, DECLARED_TYPE, Dialect, TableSchema, TableState};

pub(crate) enum Alteration {
    Add { column: ColumnDefinition, if_absent: bool },
    Drop { column: Name, if_exists: bool },
    Rename { column: Name, to: Name },
    Retype { column: ColumnDefinition, using: Option<Box<Expr>> },
    Require(Name, bool),
    Default(Name, Option<String>),
    ClusterBy(Vec<String>),
}

/// A table's definition while it is being altered.
pub(crate) struct Altered {
    pub schema: TableSchema,
    pub cluster_by: Vec<String>,
    /// Each column's value, over the table as it was.
    values: Vec<Expr>,
    /// Whether the stored files contradict the definition. Readers match their columns by name and type.
    is_stale: bool,
}

impl Altered {
    pub(crate) fn new(schema: &TableSchema, cluster_by: &[String]) -> Self {
        let values = schema.names().map(|name| Expr::Identifier(quoted(name))).collect();
        Self { schema: schema.clone(), cluster_by: cluster_by.to_vec(), values, is_stale: false }
    }

    /// The change that writes the rows anew, if they must be.
    pub(crate) fn rewrite(&self, table: &Name) -> Option<Change> {
        self.is_stale.then(|| Change::rewrite(table.clone(), self.values.clone()))
    }

    pub(crate) fn apply(&mut self, alteration: &Alteration, stored: &TableState, dialect: Dialect) -> Result<()> {
        match alteration {
            Alteration::Add { column, if_absent: true } if self.schema.position(column.name.last()).is_some() => {}
            Alteration::Add { column, .. } => {
                column.add_to(&mut self.schema, None)?;
                let is_namesake = |name: &str| name.to_lowercase() == column.name.last().to_lowercase();
                let mut namesakes = self.schema.dropped.iter().filter(|old| is_namesake(&old.name));
                let is_held = namesakes.any(|old| stored.files.iter().any(|file| file.stats.contains_key(&old.id)));
                self.is_stale |= is_held || column.required || column.default.is_some();
                self.values.extend(self.schema.columns.last().map(|added| default_of(added, dialect)).transpose()?);
            }
            Alteration::Drop { column, if_exists: true } if self.schema.position(column.last()).is_none() => {}
            Alteration::Drop { column, .. } => {
                let at = column.column_in(&self.schema)?;
                if self.values.len() == 1 {
                    return Err(column.blame(Error::query("a table needs at least one column")));
                }
                self.schema.dropped.push(self.schema.columns.remove(at));
                self.values.remove(at);
            }
            Alteration::Rename { column, to } => {
                let at = column.column_in(&self.schema)?;
                if self.schema.position(to.last()).is_some_and(|other| other != at) {
                    return Err(taken(to));
                }
                let is_key = |key: &&mut String| self.schema.position(key.trim_matches('"')) == Some(at);
                self.cluster_by.iter_mut().filter(is_key).for_each(|key| to.last().clone_into(key));
                to.last().clone_into(&mut self.schema.columns[at].name);
                self.is_stale = true;
            }
            Alteration::Retype { column, using } => {
                let at = column.name.column_in(&self.schema)?;
                (self.schema.columns[at].inferred, self.schema.columns[at].untyped) = (false, false);
                self.is_stale |= column.fraction.is_some() && column.fraction != self.schema.columns[at].fraction;
                self.schema.columns[at].fraction = column.fraction;
                let (own, (kind, declared)) = (&mut self.schema.columns[at], column.types(None)?);
                self.is_stale |= own.kind != kind || own.declared != declared;
                (own.kind, own.declared) = (kind, declared);
                if let Some(value) = using {
                    (self.values[at], self.is_stale) = (Expr::clone(value), true);
                }
            }
            Alteration::Require(column, required) => {
                let at = column.column_in(&self.schema)?;
                let nulls = stored.files.iter().map(|file| file.stats.get(&self.schema.columns[at].id)?.nulls);
                // Rows are checked as they are written, unless statistics already show that none is NULL.
                self.is_stale |= *required && nulls.sum::<Option<u64>>() != Some(0);
                self.schema.columns[at].required = *required;
            }
            Alteration::Default(column, default) => {
                let at = column.column_in(&self.schema)?;
                self.schema.columns[at].default.clone_from(default);
            }
            Alteration::ClusterBy(keys) => self.cluster_by.clone_from(keys),
        }
        Ok(())
    }
}

fn taken(name: &Name) -> Error {
    name.blame(Error::query(format!("two columns would be named `{}`", name.last())))
}

impl ColumnDefinition {
    /// Adds the column at the end of a schema. Without a type of its own, it takes that of the query's column.
    pub(crate) fn add_to(&self, schema: &mut TableSchema, sent: Option<&Field>) -> Result<()> {
        if schema.position(self.name.last()).is_some() {
            return Err(taken(&self.name));
        }
        let (kind, declared) = self.types(sent)?;
        let added = schema.add(self.name.last(), kind);
        (added.required, added.default, added.declared) = (self.required, self.default.clone(), declared);
        added.fraction = self.fraction;
        Ok(())
    }

    /// The stored type, and the name of the declared one.
    fn types(&self, sent: Option<&Field>) -> Result<(ColumnType, Option<String>)> {
        let error = match (&self.kind, sent) {
            (Some(ColumnKind::Known(kind, declared)), _) => return Ok((kind.clone(), declared.clone())),
            (_, Some(sent)) => return Ok((ColumnType::of_field(sent)?, sent.metadata().get(DECLARED_TYPE).cloned())),
            (Some(ColumnKind::Defined(name)), None) => {
                unsupported(format!("the type `{}` in `alter table`", name.trim()))
                    .with_hint("write out its definition")
            }
            (None, None) => Error::query(format!("column `{}` needs a type", self.name.last())),
        };
        Err(self.name.blame(error))
    }
}

/// What follows `set` or `unset` to change who sees which values.
const POLICIES: &[&str] = &["masking", "row access", "aggregation", "projection", "join", "default_ddl_collation"];

impl Reader<'_, '_> {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        self.expect("alter")?;
        let Some(object) = self.object_of("alter")? else { return Ok(Statement::Skipped) };
        let (if_exists, name) = (self.eat("if exists"), self.name()?);
        let swap = object != Object::View && self.eat("swap with");
        if swap || self.eat("rename to") {
            return Ok(Statement::Rename { object, name, if_exists, to: self.name()?, swap });
        }
        if self.eat_any(&["set", "unset", "suspend recluster", "resume recluster"]) {
            self.refuse_policy()?;
            return Ok(self.skip(format!("alter {} ... set", object.word())));
        }
        if object != Object::Table && !(object == Object::View && self.sees_any(&["alter", "modify"])) {
            return Err(self.refuse(format!("`alter {} ... {}`", object.word(), self.word())));
        }
        let mut verb = String::new();
        let alterations = self.list(|reader| reader.alterations(&mut verb))?;
        Ok(Statement::Alter { object, name, if_exists, alterations: alterations.into_iter().flatten().collect() })
    }

    fn refuse_policy(&self) -> Result<()> {
        if self.sees_any(POLICIES) { Err(self.refuse("policies and collations")) } else { Ok(()) }
    }

    /// One item of the list after the table's name. Snowflake writes a verb once for several columns.
    fn alterations(&mut self, verb: &mut String) -> Result<Vec<Alteration>> {
        if self.eat("cluster by") {
            return Ok(vec![Alteration::ClusterBy(self.cluster_by()?)]);
        }
        if self.eat("drop clustering key") {
            return Ok(vec![Alteration::ClusterBy(Vec::new())]);
        }
        let word = self.word();
        if self.eat_any(&["add", "drop", "rename", "alter", "modify"]) {
            *verb = word;
        }
        if self.sees_any(&["row access", "search optimization"]) || verb.is_empty() {
            return Err(self.refuse(format!("`{}` in `alter table`", self.word())));
        }
        if self.sees_constraint() {
            if verb == "add" {
                self.constraint(None)?;
            } else {
                self.skip(format!("{verb} constraint"));
            }
            return Ok(Vec::new());
        }
        self.eat("column");
        let one = |reader: &mut Self| reader.alteration(verb);
        let several = if self.sees_list() { self.bracketed(one)? } else { vec![one(self)?] };
        Ok(several.into_iter().flatten().collect())
    }

    fn alteration(&mut self, verb: &str) -> Result<Option<Alteration>> {
        self.eat("column");
        Ok(Some(match verb {
            "add" => Alteration::Add { if_absent: self.eat("if not exists"), column: self.column_definition()? },
            "drop" => {
                let (if_exists, column) = (self.eat("if exists"), self.column()?);
                self.eat_any(&["cascade", "restrict"]);
                Alteration::Drop { column, if_exists }
            }
            "rename" => {
                let column = self.column()?;
                self.expect("to")?;
                Alteration::Rename { column, to: self.column()? }
            }
            _ => return self.column_alteration(),
        }))
    }

    fn column_alteration(&mut self) -> Result<Option<Alteration>> {
        let name = self.column()?;
        Ok(Some(if self.eat_any(&["set not null", "not null"]) {
            Alteration::Require(name, true)
        } else if self.eat("drop not null") {
            Alteration::Require(name, false)
        } else if self.eat("set default") {
            Alteration::Default(name, Some(self.default_text()?))
        } else if self.eat("drop default") {
            Alteration::Default(name, None)
        } else if self.eat_any(&["set tag", "unset tag", "unset comment"]) {
            self.skip("a column's tag or comment");
            return Ok(None);
        } else if self.property() {
            return Ok(None);
        } else {
            self.eat_any(&["set data type", "set type", "type", "set", "unset"]);
            self.refuse_policy()?;
            let column = self.typed_column(name)?;
            Alteration::Retype { column, using: self.eat("using").then(|| self.expr().map(Box::new)).transpose()? }
        }))
    }
}
