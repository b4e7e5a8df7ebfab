//! What is worth printing, and `--log-format json`: one object a line on standard output, as dbt's events are.

use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};

use chrono::{SecondsFormat, Utc};
use clap::ValueEnum;
use incx::project::{Secrets, invocation_id};
use serde::Serialize;
use serde_json::{Value as Json, json};

static SETTINGS: OnceLock<(Level, bool)> = OnceLock::new();
pub static SECRETS: LazyLock<Secrets> = LazyLock::new(Secrets::of_process);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
    None,
}

/// The name and the code of one of dbt's events.
#[derive(Clone, Copy)]
pub struct Kind(pub &'static str, pub &'static str);

pub const NOTE: Kind = Kind("Note", "Z050");

pub fn configure(least: Level, is_json: bool) {
    SETTINGS.get_or_init(|| (least, is_json));
}

pub fn shows(level: Level) -> bool {
    level >= SETTINGS.get().map_or(Level::Info, |&(least, _)| least)
}

/// Whether only failures and what was asked for are printed.
pub fn is_quiet() -> bool {
    !shows(Level::Info)
}

pub fn is_json() -> bool {
    SETTINGS.get().is_some_and(|&(_, is_json)| is_json)
}

/// Prints an event if its level is shown.
pub fn event(kind: Kind, level: Level, message: &str, data: Json) {
    if shows(level) {
        print(kind, level, message, data);
    }
}

/// Prints an event that is the command's result, whatever the level.
pub fn print(Kind(name, code): Kind, level: Level, message: &str, mut data: Json) {
    SECRETS.hide_in(&mut data);
    let info = json!({
        "category": "",
        "code": code,
        "extra": {},
        "invocation_id": invocation_id(),
        "level": level,
        "msg": SECRETS.hide(anstream::adapter::strip_str(message).to_string()),
        "name": name,
        "pid": std::process::id(),
        "thread": "MainThread",
        "ts": Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true),
    });
    let _ = writeln!(io::stdout(), "{}", json!({ "data": data, "info": info }));
}
