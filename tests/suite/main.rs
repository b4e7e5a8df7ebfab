//! The integration tests, as one binary, since each binary links DataFusion again.

mod change_feed;
#[cfg(feature = "cluster")]
mod cluster;
mod data_in;
mod drift;
mod embedding;
mod encodings;
mod facts;
mod faults;
mod history;
mod joins;
mod maintained;
mod packages;
mod parquet_files;
mod pipe;
mod sandbox;
mod script;
mod upkeep;
mod window;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed};

type Checked<T = ()> = Result<T, Failed>;

fn main() -> Result<ExitCode, Failed> {
    let trials = [
        history::trials(),
        #[cfg(feature = "cluster")]
        cluster::trials(),
        change_feed::trials(),
        data_in::trials(),
        embedding::trials(),
        encodings::trials(),
        drift::trials(),
        joins::trials(),
        maintained::trials(),
        faults::trials(),
        window::trials(),
        upkeep::trials(),
        packages::trials(),
        parquet_files::trials(),
        pipe::trials(),
        script::trials()?,
        facts::trials()?,
    ];
    Ok(libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit_code())
}

fn same<T: PartialEq + std::fmt::Debug>(actual: T, expected: T) -> Checked {
    if actual == expected { Ok(()) } else { Err(format!("got {actual:?}\nexpected {expected:?}").into()) }
}
