//! The folders of Delta, Iceberg, Hudi and incx tables. Their files hold deleted rows and old versions too, and only
//! the table's log tells which count, so they are never read as plain files.

use std::collections::BTreeSet;

use itertools::Itertools;
use object_store::path::Path;

use super::{Listed, Place};
use crate::{Error, Result};

/// The folder in which each kind of table keeps its log. Ours has a Delta log too, and so comes first.
const LOGS: [(&str, Kind); 4] =
    [("_incx", Kind::Incx), ("_delta_log", Kind::Delta), ("metadata", Kind::Iceberg), (".hoodie", Kind::Hudi)];

#[derive(Clone, Copy)]
enum Kind {
    Incx,
    Delta,
    Iceberg,
    Hudi,
}

/// The folders, as paths from the one that is searched, in which something has the name of a table's log.
#[derive(Default)]
pub struct Suspects(BTreeSet<String>);

impl Suspects {
    /// Takes a path that the search has come across.
    pub fn see(&mut self, path: &str) {
        let mut start = 0;
        for name in path.split('/') {
            if LOGS.iter().any(|(log, _)| *log == name) {
                self.0.insert(path[..start].to_owned());
            }
            start += name.len() + 1;
        }
    }

    /// Fails if one of the files that were found in `folder` is a table's.
    pub async fn refuse_tables(self, folder: &Place, files: &[Listed]) -> Result<()> {
        let mut roots: Vec<_> = folder.table_above().into_iter().collect();
        for path in &self.0 {
            roots.push(if path.is_empty() { folder.clone() } else { folder.below(path.trim_end_matches('/'))? });
        }
        for root in roots {
            let is_data = |file: &Listed| {
                file.place.path.extension() == Some("parquet") && file.place.path.prefix_matches(&root.path)
            };
            if files.iter().any(is_data) {
                root.refuse_table().await?;
            }
        }
        Ok(())
    }
}

impl Place {
    /// Fails if one of some files that were named one by one is a table's.
    pub async fn refuse_table_files(files: &[&Listed]) -> Result<()> {
        let data = files.iter().map(|file| &file.place).filter(|place| place.path.extension() == Some("parquet"));
        let roots = data.filter_map(Self::parent).map(|folder| folder.table_above().unwrap_or(folder));
        for root in roots.unique_by(|root| root.to_string()).collect_vec() {
            root.refuse_table().await?;
        }
        Ok(())
    }

    /// The folder that this place is in.
    pub fn parent(&self) -> Option<Self> {
        let kept = self.path.parts().count().checked_sub(1)?;
        Some(self.at(self.path.parts().take(kept).collect::<Path>()))
    }

    /// Where the table would be, if this folder were one of its partitions or its `data`.
    fn table_above(&self) -> Option<Self> {
        let is_inner = |folder: &Self| folder.name() == "data" || folder.name().contains('=');
        std::iter::successors(Some(self.clone()), |folder| folder.parent().filter(|_| is_inner(folder))).skip(1).last()
    }

    /// A folder that may not be listed counts as no table.
    async fn refuse_table(&self) -> Result<()> {
        // In a bucket, one listing spares a request for each kind.
        let folders = if self.is_remote() { Some(self.folders().await.unwrap_or_default()) } else { None };
        for (log, kind) in LOGS {
            if folders.as_ref().is_some_and(|folders| folders.iter().all(|folder| folder.name() != log)) {
                continue;
            }
            let (log, is_log): (_, fn(&String) -> bool) = match kind {
                Kind::Incx => (self.child(log).child("log"), |_| true),
                Kind::Iceberg => (self.child(log), |name| name.contains(".metadata.json")),
                Kind::Delta | Kind::Hudi => (self.child(log), |_| true),
            };
            if log.names_after("!").await.unwrap_or_default().iter().any(is_log) {
                return Err(self.refusal(kind));
            }
        }
        Ok(())
    }

    fn refusal(&self, kind: Kind) -> Error {
        let read_by = |function| format!("read it with `{function}('{self}')`");
        let (kind, hint) = match kind {
            Kind::Incx => {
                ("an incx", "select from the table by its name, or write plain files with `incx export`".into())
            }
            Kind::Delta => ("a Delta Lake", read_by("delta_scan")),
            Kind::Iceberg => ("an Iceberg", read_by("iceberg_scan")),
            Kind::Hudi => ("a Hudi", "export its rows to plain Parquet with Spark".into()),
        };
        Error::query(format!("`{self}` is {kind} table, whose files also hold deleted rows and old versions"))
            .with_hint(hint)
    }
}
