//! Finds a table's current metadata without a catalog.

use std::io::Read;

use ::iceberg::spec::TableMetadata;
use flate2::read::GzDecoder;
use itertools::Itertools;

use super::unreadable;
use crate::{Error, Result};
use incx_storage::store::Place;

const ENDING: &str = ".metadata.json";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The metadata in a file, or that of a version of the table in a folder. Also gives the table's folder.
pub async fn find(place: &Place, version: Option<&str>) -> Result<(TableMetadata, Place)> {
    if is_metadata(&place.name()) {
        let folder = place.parent().and_then(|metadata| metadata.parent()).unwrap_or_else(|| place.clone());
        return Ok((read(place).await?, folder));
    }
    let folder = place.child("metadata");
    let mut files = folder.list().await?;
    let hint = match files.iter().find(|file| file.relative == "version-hint.text") {
        Some(file) => Some(String::from_utf8_lossy(&file.place.get().await?).trim().to_owned()),
        None => None,
    };
    // A writer that numbers its files commits before it writes the hint, which may therefore lag.
    let version = version.or(hint.as_deref().filter(|hint| hint.parse::<u64>().is_err()));
    files.retain(|file| is_metadata(&file.relative) && !file.relative.starts_with('.'));
    if let Some(version) = version {
        let stem = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
        files.retain(|file| {
            stem(&file.relative) == stem(version)
                || number(&file.relative).is_some_and(|own| Ok(own) == version.parse())
        });
    }
    let highest = files.iter().max_set_by_key(|file| number(&file.relative));
    // A table that was dropped may have left higher numbers behind.
    let newest = files.iter().max_by_key(|file| (file.modified, number(&file.relative)));
    let (Some(last), Some(newest)) = (highest.iter().max_by_key(|file| file.modified), newest) else {
        let what = version.map_or_else(String::new, |version| format!(" of version `{version}`"));
        return Err(Error::query(format!("`{place}` is not an Iceberg table: it has no metadata file{what}"))
            .with_hint("give the folder that holds `metadata`, or a `.metadata.json` file"));
    };
    let metadata = read(&last.place).await?;
    if newest.relative != last.relative {
        let other = read(&newest.place).await?;
        if other.uuid() != metadata.uuid() {
            return Err(in_doubt(place, [&last.relative, &newest.relative]));
        }
    }
    if let Some(rival) = highest.iter().find(|file| file.relative != last.relative) {
        return Err(in_doubt(place, [&last.relative, &rival.relative]));
    }
    Ok((metadata, place.clone()))
}

fn in_doubt(table: &Place, [one, other]: [&str; 2]) -> Error {
    Error::query(format!("either `{one}` or `{other}` may be the current metadata of `{table}`"))
        .with_hint("give the metadata file, or attach the table's catalog")
}

fn is_metadata(name: &str) -> bool {
    name.trim_end_matches(".gz").ends_with(ENDING)
}

/// The number in `v12.metadata.json` or `00012-<uuid>.metadata.json`.
fn number(name: &str) -> Option<u64> {
    name.trim_start_matches('v').split(['-', '.']).next()?.parse().ok()
}

async fn read(file: &Place) -> Result<TableMetadata> {
    let (bytes, mut plain) = (file.get().await?, Vec::new());
    if bytes.starts_with(&GZIP_MAGIC) {
        GzDecoder::new(&bytes[..]).read_to_end(&mut plain).map_err(|error| unreadable(file, &error))?;
    }
    let text = if plain.is_empty() { &bytes[..] } else { &plain };
    serde_json::from_slice(text)
        .map_err(|error| super::columns::unread_feature(file, text).unwrap_or_else(|| unreadable(file, &error)))
}
