//! `create` and `drop`.

use arrow::datatypes::Field;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::{Name, Object, Statement};
use crate::dialect::declared::{recorded_name, stored, type_view};
use crate::dialect::refusal::unsupported;
use crate::dialect::syntax::macros::{Macro, is_built_in, macro_view};
use crate::dialect::types;
use crate::{Error, Result};
use incx_storage::format::{ColumnType, Constraint, Dialect};

pub(crate) struct Create {
    pub object: Object,
    pub name: Name,
    pub temporary: bool,
    pub if_exists: IfExists,
    pub columns: Vec<ColumnDefinition>,
    pub constraints: Vec<Constraint>,
    pub cluster_by: Option<Vec<String>>,
    pub content: Content,
}

/// What `create` does when its name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfExists {
    Fail,
    Keep,
    Replace,
}

/// What a new table, view or schema starts with.
pub(crate) enum Content {
    Nothing,
    /// A query's text, which keeps its place in the statement.
    Query(String),
    /// The text of a query that gives an enum's labels.
    Labels(String),
    /// Another table's columns.
    Like(Name),
    Clone(Name),
}

pub(crate) struct ColumnDefinition {
    pub name: Name,
    /// `None` where a query gives the type.
    pub kind: Option<ColumnKind>,
    pub fraction: Option<u32>,
    pub required: bool,
    pub default: Option<String>,
}

/// A column's type as it is written.
pub(crate) enum ColumnKind {
    /// The stored type, and the name of the declared one.
    Known(ColumnType, Option<String>),
    /// The text of a type that needs what `create type` defined.
    Defined(String),
}

/// What an account or a database file has, and no query's answer depends on.
const WITHOUT_MEANING: &[&str] =
    &["index", "role", "database role", "user", "warehouse", "tag", "secret", "resource monitor", "share"];
/// Properties that are written `name = value`, and change no answer.
const PROPERTIES: &[&str] = &[
    "comment",
    "data_retention_time_in_days",
    "max_data_extension_time_in_days",
    "change_tracking",
    "enable_schema_evolution",
];
const KEYS: &[&str] = &["primary key", "unique", "foreign key", "references"];

impl Reader<'_, '_> {
    /// The kind of object that comes next, or `None` after skipping a statement on one that has no meaning here.
    pub(super) fn object_of(&mut self, verb: &str) -> Result<Option<Object>> {
        if let Some(kind) = WITHOUT_MEANING.iter().find(|kind| self.sees(kind)) {
            self.skip(format!("{verb} {kind}"));
            return Ok(None);
        }
        match (self.object(), self.word()) {
            (None, word) if word.is_empty() => Err(self.expected("`table`, `view`, `schema` or `database`")),
            (None, word) => Err(self.refuse(format!("`{verb} {word}`"))),
            (object, _) => Ok(object),
        }
    }

    pub(super) fn create(&mut self) -> Result<Statement> {
        self.expect("create")?;
        let replaces = self.eat("or replace");
        self.eat_any(&["secure", "local", "global", "persistent"]);
        let temporary = self.eat_any(&["temporary", "temp", "volatile"]);
        self.eat("transient");
        let is_type = self.dialect == Dialect::DuckDb && self.eat("type");
        let is_macro = self.eat_macro();
        let object = if is_type || is_macro { Some(Object::View) } else { self.object_of("create")? };
        let Some(object) = object else { return Ok(Statement::Skipped) };
        let if_exists = match (replaces, self.eat("if not exists")) {
            (true, true) => {
                return Err(
                    Error::query("`or replace` and `if not exists` contradict each other").at_sql(self.position())
                );
            }
            (true, false) => IfExists::Replace,
            (false, true) => IfExists::Keep,
            (false, false) => IfExists::Fail,
        };
        let (name, content) = match (is_type, is_macro) {
            (true, _) => (self.type_name()?, self.type_definition()?),
            (_, true) => (self.macro_name()?, self.macro_definition()?),
            _ => (self.name()?, Content::Nothing),
        };
        let mut create = Create {
            object,
            name,
            temporary,
            if_exists,
            columns: Vec::new(),
            constraints: Vec::new(),
            cluster_by: None,
            content,
        };
        while !self.is_at_end() {
            self.create_clause(&mut create)?;
        }
        if object == Object::Table {
            create.constraints = std::mem::take(&mut self.constraints);
        }
        Ok(Statement::Create(Box::new(create)))
    }

    /// A type is kept as a view, whose one column has the type.
    fn type_name(&mut self) -> Result<Name> {
        self.name().map(|name| Name { parts: type_view(name.parts), ..name })
    }

    fn type_definition(&mut self) -> Result<Content> {
        self.expect("as")?;
        let is_query = matches!(&self.parser.peek_nth_token_ref(2).token, Token::Word(_));
        Ok(match is_query && self.eat("enum") {
            true => Content::Labels(self.rest()),
            false => Content::Query(format!("select null::{}\nas value", self.rest().trim())),
        })
    }

    fn eat_macro(&mut self) -> bool {
        self.dialect == Dialect::DuckDb && self.eat_any(&["macro", "function"])
    }

    fn macro_name(&mut self) -> Result<Name> {
        let name = self.name()?;
        if is_built_in(name.last()) {
            return Err(name.blame(unsupported(format!("a macro with the name of the function `{}`", name.last()))));
        }
        Ok(Name { parts: macro_view(name.parts), ..name })
    }

    fn macro_definition(&mut self) -> Result<Content> {
        Macro::parse(self.sql)?;
        self.rest();
        Ok(Content::Query(format!("select '{}' as definition", self.sql.trim().replace('\'', "''"))))
    }

    fn create_clause(&mut self, create: &mut Create) -> Result<()> {
        let (is_table, is_empty) = (create.object == Object::Table, matches!(create.content, Content::Nothing));
        let has_columns = is_table || create.object == Object::View;
        let is_bare = is_empty && create.columns.is_empty();
        if has_columns && is_bare && self.sees_list() {
            create.columns = self.bracketed(Self::table_element)?.into_iter().flatten().collect();
        } else if has_columns && is_empty && self.eat("as") {
            create.content = Content::Query(self.rest());
        } else if is_table && is_bare && self.eat("like") {
            create.content = Content::Like(self.name()?);
        } else if create.object != Object::View && is_bare && self.eat("clone") {
            create.content = Content::Clone(self.name()?);
        } else if is_table && self.eat("cluster by") {
            create.cluster_by = Some(self.cluster_by()?);
        } else if !self.eat_any(&["copy grants", "with managed access", "on commit preserve rows"]) && !self.property()
        {
            return Err(match self.word() {
                word if word.is_empty() => self.expected("the end of the statement"),
                word => self.refuse(format!("`{word}` here in `create {}`", create.object.word())),
            });
        }
        Ok(())
    }

    /// Skips a comment, a tag or a property, if one comes next.
    pub(super) fn property(&mut self) -> bool {
        let Some(name) = PROPERTIES.iter().chain(&["with tag", "tag"]).find(|name| self.eat(name)) else {
            return false;
        };
        self.eat_token(&Token::Eq);
        self.skip_value();
        self.note_skipped(name);
        true
    }

    pub(super) fn cluster_by(&mut self) -> Result<Vec<String>> {
        self.eat("linear");
        self.bracketed(Self::expr_text)
    }

    fn table_element(&mut self) -> Result<Option<ColumnDefinition>> {
        if self.sees_constraint() { self.constraint(None).map(|()| None) } else { self.column_definition().map(Some) }
    }

    pub(super) fn sees_constraint(&self) -> bool {
        self.sees_any(KEYS) || self.sees_any(&["constraint", "check"])
    }

    pub(super) fn sees_element_end(&self) -> bool {
        [Token::Comma, Token::RParen, Token::EOF].iter().any(|end| self.sees_token(end))
    }

    /// Snowflake records keys and never enforces them. DuckDB does, so there they cannot be skipped.
    pub(super) fn constraint(&mut self, column: Option<&Name>) -> Result<()> {
        if self.eat("constraint") {
            self.ident()?;
        }
        if self.dialect == Dialect::DuckDb && self.sees_any(&["primary key", "unique", "check"]) {
            let constraint = self.enforced(column)?;
            self.constraints.push(constraint);
            return Ok(());
        }
        let Some(key) = KEYS.iter().find(|key| self.dialect == Dialect::Snowflake && self.sees(key)) else {
            let kind = KEYS.iter().find(|key| self.sees(key)).map_or_else(|| self.word(), |key| (*key).to_owned());
            return Err(self.refuse(format!("`{kind}` constraints")).with_hint("leave it out, and use a data test"));
        };
        while !self.sees_element_end()
            && !self.sees_any(&["not null", "default", "collate", "autoincrement", "identity", "check"])
        {
            self.skip_value();
        }
        self.notices.push(format!("`{key}` is not enforced, as in Snowflake, and is not recorded"));
        Ok(())
    }

    /// A constraint of a column, or else of the table.
    fn enforced(&mut self, column: Option<&Name>) -> Result<Constraint> {
        if self.eat("check") {
            return Ok(Constraint::Check(self.bracketed(Self::expr_text)?.join(", ")));
        }
        let is_unique = !self.eat("primary key") && self.eat("unique");
        let key = column.map_or_else(|| self.bracketed(Self::column), |column| Ok(vec![column.clone()]))?;
        let key = key.iter().map(|name| name.last().to_owned()).collect();
        Ok(if is_unique { Constraint::Unique(key) } else { Constraint::PrimaryKey(key) })
    }

    /// A column with the type that comes next.
    pub(super) fn typed_column(&mut self, name: Name) -> Result<ColumnDefinition> {
        let (place, start) = (self.position(), self.offset());
        let written = self.parse(Parser::parse_data_type)?;
        if !types::defining_views(&written, self.dialect).is_empty() {
            let kind = ColumnKind::Defined(format!("{}\n", self.sql.get(start..self.offset()).unwrap_or_default()));
            return Ok(ColumnDefinition { name, kind: Some(kind), fraction: None, required: false, default: None });
        }
        let resolved = types::resolve_column(&written, self.dialect).map_err(|error| error.at_sql(place))?;
        let fraction = match types::narrowing(&written, &resolved, self.dialect) {
            Some(types::Narrowing::Fraction(digits)) => Some(digits),
            _ => None,
        };
        let kind = ColumnType::of_field(&Field::new(name.last(), stored(&resolved), true))
            .map_err(|error| error.at_sql(place))?;
        let kind = ColumnKind::Known(kind, recorded_name(&resolved));
        Ok(ColumnDefinition { name, kind: Some(kind), fraction, required: false, default: None })
    }

    pub(super) fn column_definition(&mut self) -> Result<ColumnDefinition> {
        let name = self.column()?;
        let mut column = match self.sees_element_end() || self.sees("comment") {
            true => ColumnDefinition { name, kind: None, fraction: None, required: false, default: None },
            false => self.typed_column(name)?,
        };
        while !self.sees_element_end() {
            if self.eat("not null") {
                column.required = true;
            } else if self.eat("default") {
                column.default = Some(self.default_text()?);
            } else if self.sees_constraint() {
                self.constraint(Some(&column.name))?;
            } else if !self.eat("null") && !self.property() {
                return Err(self.refuse(format!("`{}` in a column's definition", self.parser.peek_token_ref().token)));
            }
        }
        Ok(column)
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        self.expect("drop")?;
        if self.dialect == Dialect::DuckDb && self.eat("type") {
            let (if_exists, names) = (self.eat("if exists"), self.list(Self::type_name)?);
            return Ok(Statement::Drop { object: Object::View, names, if_exists, cascade: self.eat("cascade") });
        }
        if self.eat_macro() {
            self.eat("table");
            let (if_exists, names) = (self.eat("if exists"), self.list(Self::macro_name)?);
            return Ok(Statement::Drop { object: Object::View, names, if_exists, cascade: self.eat("cascade") });
        }
        let Some(object) = self.object_of("drop")? else { return Ok(Statement::Skipped) };
        let (if_exists, names) = (self.eat("if exists"), self.list(Self::name)?);
        let cascade = self.eat("cascade") || (!self.eat("restrict") && self.dialect == Dialect::Snowflake);
        Ok(Statement::Drop { object, names, if_exists, cascade })
    }
}
