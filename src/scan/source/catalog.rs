//! What each file of a source holds. It is kept in the lake under the file's identity, so it is found out only once.

use std::sync::Arc;

use futures::{StreamExt, stream};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Found;
use crate::scan::ParquetFile;
use crate::scan::dataset::SOURCE_FOOTER_BYTES;
use crate::scan::text::{Parser, Profile};
use crate::{Error, Result};
use incx_storage::format::{ColumnStats, ColumnType, envelope, find_name};
use incx_storage::store::{Listed, Place};
use incx_storage::time::common_time;

const FILES_AT_ONCE: usize = 16;
const MAX_DEPARTED: usize = 32;

pub type Columns = Vec<(String, ColumnType)>;

#[derive(Default, Serialize, Deserialize)]
pub struct Catalog {
    /// A release may read types differently, so it trusts only its own descriptions.
    written_by: String,
    /// The columns of Parquet files.
    pub layouts: Vec<Columns>,
    /// The description of each file, by path.
    pub files: IndexMap<String, Description>,
    /// The last files to be removed or rewritten, for the models that have rows from them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub departed: Vec<(String, Description)>,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub identity: String,
    pub rows: u64,
    pub content: Content,
}

#[derive(Serialize, Deserialize)]
pub enum Content {
    Parquet {
        layout: usize,
        stats: Vec<ColumnStats>,
    },
    /// The profile's fields are the columns.
    Text(Box<Profile>),
}

impl Catalog {
    pub async fn load(cache: Option<&Place>) -> Self {
        let version = crate::scan::Digest::of("sources").finish();
        let saved = async { envelope::open::<Self>(&cache?.get_if_exists().await.ok()??).ok() }.await;
        let current = saved.filter(|saved| saved.written_by == version);
        current.unwrap_or_else(|| Self { written_by: version, ..Self::default() })
    }

    /// Makes the catalog describe exactly these files, in their order, and returns how many were new.
    pub async fn refresh(&mut self, found: &[Found], parser: Option<&Arc<Parser>>) -> Result<u64> {
        let paths = found.iter().map(|found| found.file.place.to_string()).collect_vec();
        let is_known =
            |path: &String, file: &Listed| self.files.get(path).is_some_and(|it| it.identity == file.identity);
        let unknown = paths.iter().zip(found).filter(|(path, found)| !is_known(path, &found.file));
        let unknown = unknown.map(|(_, found)| (found.file.clone(), parser.cloned())).collect_vec();
        let count = unknown.len() as u64;
        let describe_all = stream::iter(unknown).map(|(file, parser)| {
            tokio::spawn(async move {
                let described = describe(file.clone(), parser).await;
                file.check_unchanged().and(described).map(|described| (file, described))
            })
        });
        let mut described = describe_all.buffered(FILES_AT_ONCE);
        while let Some(next) = described.next().await {
            let (file, (rows, columns, mut content)) = next??;
            if let Content::Parquet { layout, .. } = &mut content {
                *layout = self.layouts.iter().position(|layout| *layout == columns).unwrap_or_else(|| {
                    self.layouts.push(columns);
                    self.layouts.len() - 1
                });
            }
            let (path, description) = (file.place.to_string(), Description { identity: file.identity, rows, content });
            self.departed.extend(self.files.insert(path.clone(), description).map(|earlier| (path, earlier)));
        }
        let mut known = std::mem::take(&mut self.files);
        self.files = paths.into_iter().filter_map(|path| known.swap_remove_entry(&path)).collect();
        self.departed.extend(known);
        self.departed.drain(..self.departed.len().saturating_sub(MAX_DEPARTED));
        Ok(count)
    }

    /// Every column that any text file has, by name.
    pub fn profiles(&self) -> Vec<(String, Profile)> {
        let mut all = Profile::default();
        for file in self.files.values() {
            if let Content::Text(profile) = &file.content {
                all.merge(profile);
            }
        }
        all.fields
    }

    /// Every column that any Parquet file has, by name, each with a type that holds all the files' values.
    pub fn columns(&self) -> Result<Columns> {
        let files = self.files.iter().filter_map(|(path, file)| {
            let Content::Parquet { layout, stats } = &file.content else { return None };
            Some((path, *layout, stats.iter().map(|column| column.nulls != Some(file.rows))))
        });
        // A column of NULLs has whatever type its writer guessed, so it gives way to any other.
        let mut columns: Vec<(String, ColumnType, bool)> = Vec::new();
        for (path, layout, has_values) in files.dedup_by(|a, b| a.1 == b.1 && a.2.clone().eq(b.2.clone())) {
            for ((name, kind), has_values) in self.layouts[layout].iter().zip(has_values) {
                let Some(at) = find_name(columns.iter().map(|(name, ..)| name.as_str()), name) else {
                    columns.push((name.clone(), kind.clone(), has_values));
                    continue;
                };
                let (_, so_far, settled) = &mut columns[at];
                if has_values && *settled {
                    *so_far = widest(so_far, kind).ok_or_else(|| {
                        Error::data(format!("column `{name}` is {kind} in `{path}`, and {so_far} in an earlier file"))
                            .with_hint("rewrite one of them, or read them apart")
                    })?;
                } else if has_values {
                    (*so_far, *settled) = (kind.clone(), true);
                }
            }
        }
        Ok(columns.into_iter().map(|(name, kind, _)| (name, kind)).collect())
    }
}

/// Opens a file to learn its number of rows, its columns if it is Parquet, and its content. The caller fills in the
/// number of the content's layout.
async fn describe(file: Listed, parser: Option<Arc<Parser>>) -> Result<(u64, Columns, Content)> {
    if let Some(parser) = parser {
        let (rows, profile) = tokio::task::spawn_blocking(move || parser.describe(&file)).await??;
        return Ok((rows, Vec::new(), Content::Text(Box::new(profile))));
    }
    let parquet = ParquetFile::open(&file.place, file.size, SOURCE_FOOTER_BYTES, false).await?;
    let mut columns = parquet.columns()?;
    parquet.find_int96_nanos(&mut columns).await;
    if let Some(name) = columns.iter().map(|(name, _)| name.to_lowercase()).duplicates().next() {
        return Err(Error::data(format!("`{}` has two columns named `{name}`", file.place)));
    }
    let stats = columns.iter().map(|(name, kind)| parquet.statistics(&kind.field(name), None)).collect();
    Ok((parquet.rows(), columns, Content::Parquet { layout: 0, stats }))
}

/// The narrowest type that holds the values of two types.
pub fn widest(a: &ColumnType, b: &ColumnType) -> Option<ColumnType> {
    use ColumnType::{Decimal, Float32, Float64, List, Map, Null, Struct};
    let exact = |kind: &ColumnType| match kind {
        Decimal(digits, scale) => Some((digits - scale.unsigned_abs(), *scale)),
        _ => Some((kind.integer_digits()?, 0)),
    };
    let is_number = |kind: &ColumnType| matches!(kind, Float32 | Float64) || exact(kind).is_some();
    let time = common_time(&a.arrow(), &b.arrow());
    Some(match (a, b) {
        _ if a == b => a.clone(),
        _ if a.integer_digits().and(b.integer_digits()).is_some() => {
            std::cmp::max_by_key(a, b, |kind| kind.integer_digits()).clone()
        }
        (Float32 | Float64, other) | (other, Float32 | Float64) if is_number(other) => Float64,
        _ if time.is_some() => ColumnType::of(&time?)?,
        (Null, other) | (other, Null) => other.clone(),
        (ColumnType::Uuid, ColumnType::Text) | (ColumnType::Text, ColumnType::Uuid) => ColumnType::Text,
        (Map(key_a, a), Map(key_b, b)) => Map(Box::new(widest(key_a, key_b)?), Box::new(widest(a, b)?)),
        (List(a), List(b)) => List(Box::new(widest(a, b)?)),
        (Struct(a), Struct(b)) => {
            let mut fields = a.clone();
            for (name, kind) in b {
                match find_name(fields.iter().map(|(name, _)| name.as_str()), name) {
                    Some(at) => fields[at].1 = widest(&fields[at].1, kind)?,
                    None => fields.push((name.clone(), kind.clone())),
                }
            }
            Struct(fields)
        }
        _ => {
            let ((whole_a, scale_a), (whole_b, scale_b)) = (exact(a)?, exact(b)?);
            let scale = scale_a.max(scale_b);
            Decimal((whole_a.max(whole_b) + scale.unsigned_abs()).min(38), scale)
        }
    })
}
