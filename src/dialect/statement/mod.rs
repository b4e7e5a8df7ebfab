//! Statements other than queries, as typed values that hold only what incx will honour.
//!
//! The parser's own statement trees have a field for every database's clauses, and one that nobody reads would be
//! silently ignored. So statements are read here word by word, and only their queries and expressions by the parser.

mod alter;
mod assign;
mod change;
mod compose;
mod create;
mod lower;
mod reader;
mod script;
mod session;
mod spelling;

use self::reader::Reader;
use super::refusal::unsupported;
pub(crate) use super::syntax::Parsed;
use super::syntax::with_parser;
use crate::{Error, Position, Result};
pub(crate) use alter::{Alteration, Altered};
pub(crate) use assign::cast_columns;
pub(crate) use change::{Change, Effect};
pub(crate) use create::{ColumnDefinition, ColumnKind, Content, Create, IfExists};
use incx_storage::format::{Dialect, TableSchema};
use incx_storage::time::TimeZone;
pub(crate) use lower::{Lowered, Step, TARGET_TABLE};
pub use script::StatementText;
pub(crate) use script::{is_complete, split};
pub(crate) use session::Listing;
pub(crate) use spelling::{spell_column, spell_name, spell_type};

/// One statement.
pub(crate) enum Statement {
    /// A query, or `explain` of one: the statement's own text.
    Query,
    /// `insert`, `delete`, `update`, `merge` or `truncate`.
    Change(Box<Change>),
    Explain(Box<Change>),
    Create(Box<Create>),
    Alter {
        object: Object,
        name: Name,
        if_exists: bool,
        alterations: Vec<Alteration>,
    },
    Rename {
        object: Object,
        name: Name,
        if_exists: bool,
        to: Name,
        swap: bool,
    },
    Drop {
        object: Object,
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
    },
    Describe(Name),
    /// `describe` of the query with this text.
    DescribeQuery(String),
    Show {
        listing: Listing,
        like: Option<String>,
        within: Option<(Option<Object>, Option<Name>)>,
    },
    Use(Option<Object>, Name),
    /// With `None`, the zone goes back to the one that the session started with.
    SetTimeZone(Option<TimeZone>),
    Begin,
    Commit,
    Rollback,
    /// A statement that has no meaning in a lake, and changes no answer.
    Skipped,
}

impl Statement {
    /// The statement's kind, as a database reports it.
    pub(crate) fn command(&self) -> &'static str {
        let of = |object: Object, commands: [&'static str; 4]| commands[object as usize];
        match self {
            Self::Query => "SELECT",
            Self::Change(change) => change.command,
            Self::Explain(_) => "EXPLAIN",
            Self::Create(create) => {
                of(create.object, ["CREATE TABLE", "CREATE VIEW", "CREATE SCHEMA", "CREATE DATABASE"])
            }
            Self::Alter { object, .. } | Self::Rename { object, .. } => {
                of(*object, ["ALTER TABLE", "ALTER VIEW", "ALTER SCHEMA", "ALTER DATABASE"])
            }
            Self::Drop { object, .. } => of(*object, ["DROP TABLE", "DROP VIEW", "DROP SCHEMA", "DROP DATABASE"]),
            Self::Describe(_) | Self::DescribeQuery(_) => "DESCRIBE",
            Self::Show { .. } => "SHOW",
            Self::Use(..) => "USE",
            Self::SetTimeZone(_) => "SET",
            Self::Begin => "BEGIN",
            Self::Commit => "COMMIT",
            Self::Rollback => "ROLLBACK",
            Self::Skipped => "SKIPPED",
        }
    }

    /// Whether the statement is `create`, `alter` or `drop`.
    pub(crate) fn defines(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Alter { .. } | Self::Rename { .. } | Self::Drop { .. })
    }

    pub(crate) fn writes(&self) -> bool {
        self.defines() || matches!(self, Self::Change(_))
    }
}

/// What a statement names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Object {
    Table,
    View,
    Schema,
    Database,
}

impl Object {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::View => "view",
            Self::Schema => "schema",
            Self::Database => "database",
        }
    }
}

/// A name as written, unquoted, and its place.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub parts: Vec<String>,
    pub position: Option<Position>,
}

impl Name {
    /// Points an error at the name, unless it has a place already.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let position = error.sql_position().or(self.position);
        error.at_sql(position)
    }

    /// The number of the table's column that has this name.
    pub(crate) fn column_in(&self, table: &TableSchema) -> Result<usize> {
        table.position(self.last()).ok_or_else(|| {
            let error = Error::query(format!("the table has no column `{}`", self.last()));
            self.blame(error.with_suggestion(self.last(), table.names()))
        })
    }

    /// The name's last part, without what qualifies it.
    pub(crate) fn last(&self) -> &str {
        self.parts.last().map_or("", String::as_str)
    }
}

/// Reads the one statement in `sql`, with notices about the parts of it that are skipped.
pub(crate) fn parse(sql: &str, dialect: Dialect) -> Result<(Statement, Vec<String>)> {
    with_parser(sql, dialect, |parser| {
        let mut reader = Reader { parser, sql, dialect, notices: Vec::new(), constraints: Vec::new() };
        let statement = reader.statement()?;
        if let Some(constraint) = reader.constraints.first() {
            return Err(unsupported(format!("`{constraint}` outside `create table`")));
        }
        if !matches!(statement, Statement::Query) {
            reader.finish()?;
        }
        Ok((statement, reader.notices))
    })
}

/// First words of statements that a dialect has, and that would do something.
const LACKING: &str = "attach detach call copy declare execute export import prepare put get savepoint release undrop";

impl Reader<'_, '_> {
    fn statement(&mut self) -> Result<Statement> {
        if let Some(change) = self.change()? {
            return Ok(Statement::Change(Box::new(change)));
        }
        if let Some(statement) = self.session_statement()? {
            return Ok(statement);
        }
        match self.word().as_str() {
            "create" => self.create(),
            "drop" => self.drop(),
            "alter" => self.alter(),
            "explain" => self.explain(),
            "undrop" => Err(self.refuse("`undrop`").with_hint("use `incx history` and `incx restore`")),
            word if LACKING.split(' ').any(|lacking| lacking == word) => {
                Err(self.refuse(format!("`{word}` statements")))
            }
            _ => Ok(Statement::Query),
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        self.expect("explain")?;
        let analyze = self.eat("analyze");
        match self.change()? {
            Some(change) if analyze => Err(change.table.blame(unsupported("`explain analyze` of a change to a table"))),
            Some(change) => Ok(Statement::Explain(Box::new(change))),
            None => Ok(Statement::Query),
        }
    }
}
