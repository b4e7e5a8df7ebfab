//! `query` on a terminal: statements are typed one after another, and neither an error nor Ctrl-C ends the session.

use std::path::PathBuf;

use incx::{Connection, Dialect, Error, Result, Script};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::console;
use crate::query::Printer;

const HISTORY_ENTRIES: usize = 1000;
const GREETING: &str = "End a statement with `;`. Tab completes table names, Ctrl-C cancels, and Ctrl-D leaves.";

struct Typing {
    connection: Connection,
    dialect: Dialect,
}

fn is_farewell(input: &str) -> bool {
    matches!(input.trim().trim_end_matches(';').to_lowercase().as_str(), "exit" | "quit" | ".exit" | ".quit" | "\\q")
}

impl Validator for Typing {
    fn validate(&self, typed: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_whole = is_farewell(typed.input()) || Script::is_complete(typed.input(), self.dialect);
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for Typing {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..cursor].trim_end_matches(|c: char| c.is_alphanumeric() || "_$.".contains(c)).len();
        let typed = line[start..cursor].to_lowercase();
        // A lake that cannot be listed offers nothing; the next statement will say why.
        let names = Handle::current().block_on(self.connection.names()).unwrap_or_default();
        let mut found = Vec::new();
        for name in names {
            let spellings = [name.name.clone(), format!("{}.{}", name.schema, name.name), name.to_string()];
            let spelling = spellings.into_iter().find(|spelling| spelling.starts_with(&typed));
            if spelling.is_some() && matches!(Handle::current().block_on(self.connection.kind(&name)), Ok(Some(_))) {
                found.extend(spelling);
            }
        }
        found.sort();
        found.dedup();
        Ok((start, found))
    }
}

impl Hinter for Typing {
    type Hint = String;
}

impl Highlighter for Typing {}

impl Helper for Typing {}

/// The editor creates the file so that only its owner can read it.
fn history_file() -> Option<PathBuf> {
    std::env::var_os("INCX_HISTORY").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".incx_history")))
}

pub async fn run(connection: &Connection, script: &mut Script, dialect: Dialect, printer: &Printer<'_>) -> Result<()> {
    let failed = |error: ReadlineError| Error::storage(format!("cannot read the terminal: {error}"));
    let config = Config::builder().max_history_size(HISTORY_ENTRIES).map_err(failed)?.history_ignore_space(true);
    let config = config.completion_type(CompletionType::List).build();
    let mut editor = Editor::<Typing, FileHistory>::with_config(config).map_err(failed)?;
    editor.set_helper(Some(Typing { connection: connection.clone(), dialect }));
    let mut history = history_file();
    // There is none before the first session.
    history.iter().for_each(|file| drop(editor.load_history(file)));
    console::aside(GREETING);
    loop {
        let input = match block_in_place(|| editor.readline(&format!("{dialect}> "))) {
            Ok(input) if is_farewell(&input) => return Ok(()),
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(failed(error)),
        };
        editor.add_history_entry(&input).map_err(failed)?;
        if let Some(Err(error)) = history.as_ref().map(|file| editor.append_history(file)) {
            console::warning(&Error::storage(format!("the history will not be saved: {error}")));
            history = None;
        }
        // After blocking, a task is not made to take turns until it has yielded, so a busy query would miss the signal.
        tokio::task::yield_now().await;
        tokio::select! {
            biased;
            Ok(()) = tokio::signal::ctrl_c() => console::aside("cancelled"),
            outcome = printer.run(script, &input) => outcome.map_or_else(|error| console::error(&error), drop),
        }
    }
}
