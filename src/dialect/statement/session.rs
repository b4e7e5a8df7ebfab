//! Statements that change no table: transactions, settings, `use`, `show` and `describe`.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::{Name, Object, Statement};
use crate::{Error, Result};
use incx_storage::format::{Dialect, check_setting};
use incx_storage::time::TimeZone;

/// What `show` lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Listing {
    Tables,
    Views,
    /// Tables and views.
    Objects,
    /// The tables and views of every schema.
    AllObjects,
    Columns,
    Schemas,
    Databases,
}

const WITHOUT_MEANING: &[&str] = &[
    "grant",
    "revoke",
    "comment",
    "analyze",
    "vacuum",
    "checkpoint",
    "force checkpoint",
    "install",
    "force install",
    "load",
    "use warehouse",
    "use role",
    "use secondary roles",
    "alter session unset",
    "reset",
    "unset",
];

impl Reader<'_, '_> {
    pub(super) fn session_statement(&mut self) -> Result<Option<Statement>> {
        if self.eat_any(&[
            "alter session unset timezone",
            "reset timezone",
            "reset session timezone",
            "reset time zone",
        ]) {
            if !self.is_at_end() {
                self.skip("unset");
            }
            return Ok(Some(Statement::SetTimeZone(None)));
        }
        if let Some(words) = WITHOUT_MEANING.iter().find(|words| self.sees(words)) {
            return Ok(Some(self.skip(words)));
        }
        Ok(Some(if self.eat_any(&["begin", "start transaction"]) {
            self.transaction(Statement::Begin)?
        } else if self.eat_any(&["commit", "end"]) {
            self.transaction(Statement::Commit)?
        } else if self.eat_any(&["rollback", "abort"]) {
            self.transaction(Statement::Rollback)?
        } else if self.eat("alter session set") || (self.dialect == Dialect::DuckDb && self.eat_any(&["set", "pragma"]))
        {
            self.settings()?
        } else if self.sees("set") {
            return Err(self.refuse("session variables").with_hint("use a Jinja variable"));
        } else if self.eat("use") {
            Statement::Use(self.object(), self.name()?)
        } else if self.eat_any(&["describe", "desc"]) {
            self.describe()?
        } else if self.eat("show") {
            self.show()?
        } else {
            return Ok(None);
        }))
    }

    fn transaction(&mut self, statement: Statement) -> Result<Statement> {
        self.eat_any(&["transaction", "work"]);
        if self.eat("name") {
            self.ident()?;
        }
        if self.is_at_end() { Ok(statement) } else { Err(self.refuse("blocks, savepoints and transaction modes")) }
    }

    fn settings(&mut self) -> Result<Statement> {
        let (is_global, mut statement) = (self.eat("global"), Statement::Skipped);
        self.eat_any(&["session", "local"]);
        while !self.is_at_end() {
            let place = self.position();
            let name = if self.eat("time zone") { "timezone".to_owned() } else { self.ident()?.value.to_lowercase() };
            if !self.eat_token(&Token::Eq) && !self.eat("to") && self.sees_token(&Token::LParen) {
                return Err(self.refuse(format!("`{name}(...)`")));
            }
            let value = self.parser.peek_token_ref().token.to_string().trim_matches(['\'', '"']).to_lowercase();
            if name == "timezone" {
                statement = self.time_zone(&value, is_global).map_err(|error| error.at_sql(place))?;
                continue;
            }
            if name.starts_with("s3_") {
                return Err(self.refuse(format!("`set {name}`")).with_hint("give S3's settings in the environment"));
            }
            check_setting(&name, || Ok(value)).map_err(|error| error.at_sql(place))?;
            self.eat_token(&Token::Minus);
            self.skip_value();
            self.eat_token(&Token::Comma);
            self.note_skipped(format!("set {name}"));
        }
        Ok(statement)
    }

    fn time_zone(&mut self, name: &str, is_global: bool) -> Result<Statement> {
        let zone = match name {
            "default" | "local" => None,
            _ => Some(name.parse::<TimeZone>()?),
        };
        if is_global && !zone.is_none_or(TimeZone::is_utc) {
            return Err(Error::query("incx does not support `set global timezone`, which would reach other sessions")
                .with_hint("leave out `global`, or set `timezone` in the profile"));
        }
        self.skip_value();
        self.eat_token(&Token::Comma);
        Ok(Statement::SetTimeZone(zone))
    }

    fn describe(&mut self) -> Result<Statement> {
        if self.sees_query() {
            return Ok(Statement::DescribeQuery(self.rest()));
        }
        self.eat_any(&["table", "view"]);
        if matches!(self.parser.peek_token_ref().token, Token::SingleQuotedString(_)) {
            return Ok(Statement::DescribeQuery(format!("select * from {}", self.rest().trim())));
        }
        self.name().map(Statement::Describe)
    }

    fn show(&mut self) -> Result<Statement> {
        self.eat("terse");
        let tables = if self.dialect == Dialect::DuckDb { Listing::Objects } else { Listing::Tables };
        let listings = [
            ("tables", tables),
            ("views", Listing::Views),
            ("objects", Listing::Objects),
            ("all tables", Listing::AllObjects),
            ("columns", Listing::Columns),
            ("schemas", Listing::Schemas),
            ("databases", Listing::Databases),
        ];
        let Some((_, listing)) = listings.into_iter().find(|(words, _)| self.eat(words)) else {
            return match self.dialect {
                Dialect::DuckDb => self.describe(),
                Dialect::Snowflake => Err(self.refuse(format!("`show {}`", self.word()))),
            };
        };
        let like = self.eat("like").then(|| self.parse(Parser::parse_literal_string)).transpose()?;
        let within = self.eat_any(&["in", "from"]).then(|| self.container()).transpose()?;
        Ok(Statement::Show { listing, like, within })
    }

    fn container(&mut self) -> Result<(Option<Object>, Option<Name>)> {
        let object = self.object();
        Ok((object, (!self.is_at_end()).then(|| self.name()).transpose()?))
    }
}
