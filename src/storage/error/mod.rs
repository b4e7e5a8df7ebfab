//! One error type, whose kind says who must act.

mod convert;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The result of any fallible incx call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who must act on an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The caller must fix the call or the project's files. Nothing ran.
    Project,
    /// The author must fix a query, its Jinja or its config.
    Query,
    /// The rows break a rule of the model or of the table.
    Data,
    /// The disk or the object store failed, or an input changed while it was read. Trying again may work.
    Storage,
    /// The lake holds a file that is damaged, missing, or from a newer incx.
    Damaged,
    /// The work does not fit the memory limit.
    Memory,
    /// The caller cancelled the work.
    Cancelled,
    /// A fault in incx.
    Internal,
}

/// A place in a text. Both numbers start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The line.
    pub line: usize,
    /// The character within the line.
    pub column: usize,
}

/// A place in one of the user's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The file, relative to the project where it is inside it.
    pub path: PathBuf,
    /// The place in the file, when one is known.
    pub position: Option<Position>,
    /// The file's text, for showing the line. It is absent for files that may hold secrets.
    pub text: Option<Arc<str>>,
}

/// What went wrong, where, and how to fix it.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    location: Option<Location>,
    sql_position: Option<Position>,
    cte: Option<String>,
    event: Option<&'static str>,
    logs: Vec<String>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            kind,
            message,
            hint: None,
            location: None,
            sql_position: None,
            cte: None,
            event: None,
            logs: Vec::new(),
        }))
    }

    /// Adds the remedy.
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// dbt's name for a warning, if it has one.
    pub fn event(&self) -> Option<&'static str> {
        self.0.event
    }

    /// What a template printed before it failed with this error.
    pub fn logs(&self) -> &[String] {
        &self.0.logs
    }

    /// Points at one of the user's files.
    pub fn at(mut self, location: Location) -> Self {
        self.0.location = Some(location);
        self
    }

    /// Who must act.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without its place or remedy.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The remedy.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// The file at fault.
    pub fn location(&self) -> Option<&Location> {
        self.0.location.as_ref()
    }

    /// The place at fault in the SQL that was planned.
    pub fn sql_position(&self) -> Option<Position> {
        self.0.sql_position
    }
}

#[doc(hidden)]
impl Error {
    pub fn project(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Project, message)
    }

    pub fn query(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Query, message)
    }

    pub fn data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub fn storage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Storage, message)
    }

    pub fn damaged(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message).with_hint("this is a fault in incx: please report it")
    }

    /// Hints at the candidate closest to a misspelt `name`, if any is close.
    pub fn with_suggestion<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let name = name.to_lowercase();
        let closest = candidates
            .into_iter()
            .map(|candidate| (strsim::damerau_levenshtein(&name, &candidate.to_lowercase()), candidate))
            .min();
        match closest {
            Some((distance, candidate)) if distance <= name.len().div_ceil(3) => {
                self.with_hint(format!("did you mean `{candidate}`?"))
            }
            _ => self,
        }
    }

    /// Gives a warning the name that `--warn-error-options` knows it by, which is that of dbt's event.
    pub fn named(mut self, event: &'static str) -> Self {
        self.0.event = Some(event);
        self
    }

    pub fn after_logs(mut self, logs: Vec<String>) -> Self {
        self.0.logs = logs;
        self
    }

    /// Points into the SQL text that was being planned. Whoever rendered that text maps it to a file.
    pub fn at_sql(mut self, position: Option<Position>) -> Self {
        self.0.sql_position = position;
        self
    }

    /// Says that the SQL position is within the named CTE of a query, unless an inner one is already named.
    pub fn in_cte(mut self, name: &str) -> Self {
        self.0.cte.get_or_insert_with(|| name.to_owned());
        self
    }

    /// Forgets the CTE, which is not one of the query that the user is looking at.
    pub fn outside_ctes(mut self) -> Self {
        self.0.cte = None;
        self
    }

    /// Takes a text, such as a temporary folder's path, out of the message.
    #[doc(hidden)]
    pub fn without(mut self, text: &str) -> Self {
        self.0.message = self.0.message.replace(text, "");
        self
    }

    /// Puts what was being done in front of the message.
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.0.message = format!("{doing}: {}", self.0.message);
        self
    }

    pub fn cte(&self) -> Option<&str> {
        self.0.cte.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        if let Some(location) = self.location() {
            write!(f, "\n --> {}", location.path.display())?;
            if let Some(Position { line, column }) = location.position {
                write!(f, ":{line}:{column}")?;
            }
        }
        match self.hint() {
            Some(hint) => write!(f, "\nhint: {hint}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error.to_string())
    }
}
