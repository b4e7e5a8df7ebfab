//! Writers that a vacuum overtakes, with each step in a chosen order.

use std::time::Duration;

use super::*;
use crate::Tuning;
use crate::format::{DataFile, Operation, RowCounts, Version};
use crate::store::Access;

fn table(dir: &tempfile::TempDir) -> Folder {
    let lake = Lake::new(Place::lake(dir.path().to_str().unwrap(), Access::default()).unwrap());
    lake.folder(&RelationName::new("d", "s", "t")).unwrap()
}

/// A write that has stored a file, to take the place of all others.
async fn stage(folder: &Folder) -> Transaction {
    let mut transaction = Transaction::begin(folder.clone(), folder.latest().await.unwrap().as_ref());
    let path = format!("data/{}.parquet", uuid::Uuid::new_v4());
    transaction.snapshot().folder.draft(&path).put("rows".into()).await.unwrap();
    let (added, stats) = Default::default();
    transaction.remove(|_| true);
    transaction.add(vec![DataFile {
        path,
        size: 4,
        checksum: 0,
        footer: 0,
        rows: 1,
        added,
        stats,
        deletes: None,
        distinct: None,
    }]);
    transaction
}

async fn wins(transaction: Transaction) -> bool {
    matches!(transaction.publish(Operation::Replace, RowCounts::default()).await.unwrap(), Publish::Done(_))
}

async fn vacuum(folder: &Folder, grace: Duration) -> Vacuumed {
    folder.vacuum(&Tuning { retention: Some(Duration::ZERO), grace, ..Tuning::default() }, false).await.unwrap()
}

async fn data_files(folder: &Folder) -> usize {
    folder.join("data").list().await.unwrap().len()
}

#[tokio::test]
async fn publishing_below_the_oldest_version_is_a_lost_race() {
    let dir = tempfile::tempdir().unwrap();
    let folder = table(&dir);
    // The first round's slow writer would make the table, and the last one's is too far behind for recent ids to tell.
    for overtaken_by in [2, 3, 40] {
        let slow = stage(&folder).await;
        let number = slow.snapshot().state.version.next();
        for _ in 0..overtaken_by {
            assert!(wins(stage(&folder).await).await);
        }
        vacuum(&folder, Duration::MAX).await;
        let (before, entry) = (folder.existing().await.unwrap().state, log::entry(folder.place(), number));
        assert_eq!((entry.get_if_exists().await.unwrap(), data_files(&folder).await), (None, 2));
        assert!(!wins(slow).await);
        assert_eq!((entry.get_if_exists().await.unwrap(), data_files(&folder).await), (None, 1));
        assert_eq!(folder.existing().await.unwrap().state, before);
    }
}

#[tokio::test]
async fn a_write_in_flight_keeps_its_files_within_the_grace_and_cannot_publish_after_it() {
    let dir = tempfile::tempdir().unwrap();
    let folder = table(&dir);
    assert!(wins(stage(&folder).await).await);
    let late = stage(&folder).await;
    assert_eq!(vacuum(&folder, Duration::ZERO).await.files.len(), 1);
    assert!(!wins(late).await);
    let timely = stage(&folder).await;
    assert_eq!(vacuum(&folder, Duration::from_hours(1)).await, Vacuumed::default());
    assert!(wins(timely).await);
}

#[tokio::test]
async fn a_reader_gets_past_a_stale_pointer_and_a_stray_entry() {
    let dir = tempfile::tempdir().unwrap();
    let folder = table(&dir);
    for _ in 0..10 {
        assert!(wins(stage(&folder).await).await);
    }
    let (place, tenth) = (folder.place(), folder.existing().await.unwrap().state);
    for _ in 0..2 {
        assert!(wins(stage(&folder).await).await);
    }
    vacuum(&folder, Duration::MAX).await;
    let latest = folder.existing().await.unwrap().state;
    log::point_at(place, Version(10)).await.unwrap();
    assert_eq!(folder.existing().await.unwrap().state, latest);
    // Slow writers put back the checkpoint and an entry of their own, which makes the numbers whole again.
    log::write_checkpoint(place, &tenth).await.unwrap();
    log::append(place, &tenth.commit_to(&tenth, Operation::Append)).await.unwrap();
    assert_eq!(folder.existing().await.unwrap().state, latest);
}

#[tokio::test]
async fn a_commit_that_expires_before_its_writer_looks_is_still_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let folder = table(&dir);
    assert!(wins(stage(&folder).await).await);
    let first = log::read_sealed(log::entry(folder.place(), Version(1))).await.unwrap();
    assert!(wins(stage(&folder).await).await);
    vacuum(&folder, Duration::MAX).await;
    assert_eq!(folder.existing().await.unwrap().state.descends_from(&first), Some(true));
}
