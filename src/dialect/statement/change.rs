//! `insert`, `delete`, `update`, `merge` and `truncate`. All are read as a merge is: rows, and clauses that act on them.

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, ObjectName, Query, TableFactor, TableWithJoins, With,
    helpers::attached_token::AttachedToken,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Name;
use super::reader::Reader;
use crate::{Error, Result};
use incx_storage::format::Operation;

/// A statement that changes a table's rows.
pub(crate) struct Change {
    pub table: Name,
    pub command: &'static str,
    pub operation: Operation,
    /// Whether every stored row leaves.
    pub clears: bool,
    pub if_exists: bool,
    pub(super) alias: Option<Ident>,
    pub(super) with: Option<With>,
    pub(super) rows: Rows,
    pub(super) clauses: Vec<Clause>,
}

/// The rows that a change acts on.
pub(super) enum Rows {
    /// A query's rows.
    New(Box<Query>),
    /// The table's rows, joined with any others, that meet a condition.
    Stored { others: Vec<TableWithJoins>, condition: Option<Box<Expr>> },
    /// The table's rows and a source's, paired.
    Paired { source: Box<TableFactor>, on: Box<JoinConstraint> },
}

pub(super) struct Clause {
    pub side: Side,
    pub condition: Option<Expr>,
    /// `None` for `do nothing`.
    pub effect: Option<Effect>,
    pub values: Values,
}

/// Where a row comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Both,
    SourceOnly,
    TargetOnly,
}

/// What happens to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Insert,
    Update,
    Delete,
    /// The statement fails.
    Error,
}

/// The values that a clause gives to columns. An empty list of columns means all of them.
pub(super) enum Values {
    Listed(Vec<Name>, Vec<Expr>),
    /// The source's columns, in order.
    ByPosition(Vec<Name>),
    ByName,
    /// What an error says.
    Message(String),
    None,
}

impl Clause {
    fn always(side: Side, effect: Effect, values: Values) -> Self {
        Self { side, condition: None, effect: Some(effect), values }
    }
}

impl Change {
    fn new(table: Name, command: &'static str, operation: Operation) -> Self {
        let rows = Rows::Stored { others: Vec::new(), condition: None };
        Self {
            table,
            command,
            operation,
            clears: false,
            if_exists: false,
            alias: None,
            with: None,
            rows,
            clauses: Vec::new(),
        }
    }

    /// Writes every row anew, with these values for its columns.
    pub(super) fn rewrite(table: Name, values: Vec<Expr>) -> Self {
        let clauses = vec![Clause::always(Side::Both, Effect::Insert, Values::Listed(Vec::new(), values))];
        Self { clears: true, clauses, ..Self::new(table, "ALTER TABLE", Operation::Alter) }
    }

    /// Whether any row must be read.
    pub(crate) fn reads_rows(&self) -> bool {
        !self.clauses.is_empty()
    }
}

impl Reader<'_, '_> {
    /// The change that comes next, if it is one.
    pub(super) fn change(&mut self) -> Result<Option<Change>> {
        // A fault in these CTEs is reported when the text is read as a query.
        let Ok(with) = self.ctes() else { return Ok(None) };
        let change = match self.word().as_str() {
            "insert" => self.insert()?,
            "delete" => self.delete()?,
            "update" => self.update()?,
            "merge" => self.merge()?,
            "truncate" => self.truncate()?,
            _ => return Ok(None),
        };
        Ok(Some(Change { with, ..change }))
    }

    fn ctes(&mut self) -> Result<Option<With>> {
        if !self.eat("with") {
            return Ok(None);
        }
        let recursive = self.eat("recursive");
        let cte_tables = self.list(|reader| reader.parse(Parser::parse_cte))?;
        Ok(Some(With { with_token: AttachedToken::empty(), recursive, cte_tables }))
    }

    fn alias(&mut self) -> Result<Option<Ident>> {
        let is_word = matches!(self.parser.peek_token_ref().token, Token::Word(_));
        let is_alias = self.eat("as") || (is_word && !self.sees_any(&["set", "using", "where", "returning"]));
        is_alias.then(|| self.ident()).transpose()
    }

    fn columns(&mut self) -> Result<Vec<Name>> {
        if self.sees_list() { self.bracketed(Self::column) } else { Ok(Vec::new()) }
    }

    fn insert(&mut self) -> Result<Change> {
        self.expect("insert")?;
        let clears = self.eat("overwrite");
        if self.sees_any(&["or", "all", "first"]) {
            return Err(self
                .refuse(format!("`insert {}`", self.word()))
                .with_hint("use `merge`, or one `insert` a table"));
        }
        self.expect("into")?;
        let change = Change::new(self.name()?, "INSERT", if clears { Operation::Overwrite } else { Operation::Append });
        self.eat("by position");
        let values = if self.eat("by name") { Values::ByName } else { Values::ByPosition(self.columns()?) };
        let (query, values) = match self.eat("default values") {
            true => (super::compose::one_row(self.dialect)?, Values::None),
            false => (self.parse(Parser::parse_query)?, values),
        };
        let clauses = vec![Clause::always(Side::SourceOnly, Effect::Insert, values)];
        Ok(Change { clears, rows: Rows::New(query), clauses, ..change })
    }

    /// The other tables after `word`, and the `where`.
    fn stored_rows(&mut self, word: &str) -> Result<Rows> {
        let others = self.eat(word).then(|| self.list(|reader| reader.parse(Parser::parse_table_and_joins)));
        let others = others.transpose()?.unwrap_or_default();
        Ok(Rows::Stored { others, condition: self.eat("where").then(|| self.expr().map(Box::new)).transpose()? })
    }

    fn delete(&mut self) -> Result<Change> {
        self.expect("delete")?;
        self.expect("from")?;
        let change = Change::new(self.name()?, "DELETE", Operation::Delete);
        let (alias, rows) = (self.alias()?, self.stored_rows("using")?);
        Ok(match &rows {
            Rows::Stored { others, condition: None } if others.is_empty() => Change { clears: true, ..change },
            _ => Change {
                alias,
                rows,
                clauses: vec![Clause::always(Side::Both, Effect::Delete, Values::None)],
                ..change
            },
        })
    }

    fn truncate(&mut self) -> Result<Change> {
        self.expect("truncate")?;
        self.eat("table");
        let if_exists = self.eat("if exists");
        Ok(Change { clears: true, if_exists, ..Change::new(self.name()?, "TRUNCATE", Operation::Delete) })
    }

    fn update(&mut self) -> Result<Change> {
        self.expect("update")?;
        let change = Change::new(self.name()?, "UPDATE", Operation::Update);
        let alias = self.alias()?;
        self.expect("set")?;
        let clauses = vec![Clause::always(Side::Both, Effect::Update, self.assignments()?)];
        Ok(Change { alias, clauses, rows: self.stored_rows("from")?, ..change })
    }

    fn assignments(&mut self) -> Result<Values> {
        let groups = self.list(|reader| {
            let (several, place) = (reader.sees_list(), reader.position());
            let columns = if several { reader.columns()? } else { vec![reader.column()?] };
            reader.expect_token(&Token::Eq)?;
            let values =
                if several && reader.sees_list() { reader.bracketed(Self::expr)? } else { vec![reader.expr()?] };
            if columns.len() != values.len() {
                return Err(Error::query("each of these columns needs a value of its own").at_sql(place));
            }
            Ok(columns.into_iter().zip(values))
        })?;
        let (columns, values) = groups.into_iter().flatten().unzip();
        Ok(Values::Listed(columns, values))
    }

    fn merge(&mut self) -> Result<Change> {
        self.expect("merge")?;
        self.expect("into")?;
        let change = Change::new(self.name()?, "MERGE", Operation::Merge);
        let alias = self.alias()?;
        self.expect("using")?;
        let source = Box::new(self.parse(Parser::parse_table_factor)?);
        let on = if self.eat("using") {
            JoinConstraint::Using(self.bracketed(|reader| Ok(ObjectName::from(vec![reader.ident()?])))?)
        } else {
            self.expect("on")?;
            JoinConstraint::On(self.expr()?)
        };
        let mut clauses = vec![self.clause()?];
        while self.sees("when") {
            clauses.push(self.clause()?);
        }
        Ok(Change { alias, rows: Rows::Paired { source, on: Box::new(on) }, clauses, ..change })
    }

    fn clause(&mut self) -> Result<Clause> {
        let side = if self.eat("when not matched by source") {
            Side::TargetOnly
        } else if self.eat_any(&["when not matched by target", "when not matched"]) {
            Side::SourceOnly
        } else {
            self.expect("when matched")?;
            Side::Both
        };
        let condition = self.eat("and").then(|| self.expr()).transpose()?;
        self.expect("then")?;
        let (effect, values) = match side {
            _ if self.eat("do nothing") => (None, Values::None),
            _ if self.eat("error") => {
                let has_text = matches!(self.parser.peek_token_ref().token, Token::SingleQuotedString(_));
                let text = has_text.then(|| self.parser.parse_literal_string().ok()).flatten();
                (Some(Effect::Error), Values::Message(text.unwrap_or_default()))
            }
            Side::SourceOnly if self.eat("insert") => (Some(Effect::Insert), self.inserted()?),
            Side::SourceOnly => return Err(self.expected("`insert` or `do nothing`")),
            _ if self.eat("delete") => (Some(Effect::Delete), Values::None),
            Side::Both if self.eat("update") => (Some(Effect::Update), self.updated()?),
            _ if self.eat("update set") => (Some(Effect::Update), self.assignments()?),
            _ => return Err(self.expected("`update`, `delete` or `do nothing`")),
        };
        Ok(Clause { side, condition, effect, values })
    }

    /// All the source's columns, however that is spelt.
    fn whole_row(&mut self) -> Values {
        if self.eat_any(&["by name", "all by name"]) {
            return Values::ByName;
        }
        self.eat("by position");
        self.eat_token(&Token::Mul);
        Values::ByPosition(Vec::new())
    }

    fn updated(&mut self) -> Result<Values> {
        if self.eat("set") && !self.sees_token(&Token::Mul) { self.assignments() } else { Ok(self.whole_row()) }
    }

    fn inserted(&mut self) -> Result<Values> {
        if self.eat("default values") {
            return Ok(Values::None);
        }
        let columns = self.columns()?;
        if columns.is_empty() && !self.sees("values") {
            return Ok(self.whole_row());
        }
        self.expect("values")?;
        Ok(Values::Listed(columns, self.bracketed(Self::expr)?))
    }
}
