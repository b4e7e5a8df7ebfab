//! `generate`: synthetic event loads.

use std::path::PathBuf;

use clap::Args;
use incx::generate::{EventKeys, Events};
use incx::{Error, Result};
use indicatif::{DecimalBytes, HumanCount, ProgressBar};

use crate::{Status, console, log};

const EXAMPLES: &str = "Examples:
  incx generate raw --days 100           A history of 100 million events
  incx generate raw --first-day 100      The next day's load
  incx query \"select * from generate_events(100, 1, 1000000, 1, 'integer') limit 5\"

generate_events(first_day, days, rows, seed, keys) gives the same rows in SQL, with no files.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct GenerateArgs {
    /// The folder for the files. None that is there is replaced
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// How many days to write
    #[arg(long, default_value_t = 1, value_name = "N")]
    days: u64,
    /// The first of them; day 0 is 2024-01-01
    #[arg(long, default_value_t = 0, value_name = "N")]
    first_day: u64,
    /// The events that arrive each day
    #[arg(long, default_value_t = 1_000_000, value_name = "N")]
    rows: u64,
    /// The same seed and --rows always give the same events
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    seed: u64,
    /// The type of event_id: integer or uuid
    #[arg(long, default_value = "integer")]
    keys: EventKeys,
}

pub fn run(args: &GenerateArgs) -> Result<Status> {
    if args.folder.to_string_lossy().contains("://") {
        return Err(Error::project("`generate` writes only to a local folder"));
    }
    let events = Events::new(args.first_day, args.days, args.rows, args.seed, args.keys)?;
    let bar = if log::is_quiet() { ProgressBar::hidden() } else { ProgressBar::new(args.days) };
    let written = events.write(&args.folder, &|| bar.inc(1));
    bar.finish_and_clear();
    let (rows, size) = (HumanCount(args.days * args.rows), DecimalBytes(written?));
    console::report(format!("wrote {rows} events ({size}) to {}", args.folder.display()));
    Ok(Status::Success)
}
