//! Writers, readers and vacuums that meet, with each step in a chosen order.

use std::time::Duration;

use super::*;
use crate::Tuning;
use crate::format::{DataFile, Joint, Operation, RowCounts, Version};
use crate::store::Access;

fn table(dir: &tempfile::TempDir) -> Folder {
    let lake = Lake::new(Place::lake(dir.path().to_str().unwrap(), Access::default()).unwrap());
    lake.folder(&RelationName::new("d", "s", "t")).unwrap()
}

/// A write that has stored a file, to take the place of all others.
async fn stage(folder: &Folder) -> Transaction {
    let mut transaction = Transaction::begin(folder.clone(), folder.latest().await.unwrap().as_ref());
    let path = format!("data/{}.parquet", uuid::Uuid::new_v4());
    transaction.folder().put_draft(&path, "rows".into()).await.unwrap();
    transaction.remove(|_| true);
    transaction.add(vec![DataFile { path, size: 4, rows: 1, ..DataFile::default() }]);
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
    log::write_checkpoint(&folder, &tenth, false).await.unwrap();
    log::append(&folder, &tenth.commit_to(&tenth, Operation::Append), false).await.unwrap();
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

fn tables<const N: usize>(dir: &tempfile::TempDir) -> [Folder; N] {
    let first = table(dir);
    std::array::from_fn(|at| first.sibling(RelationName::new("d", "s", format!("t{at}"))))
}

async fn chains(folders: &[&Folder]) -> Vec<Chain> {
    let mut chains = Vec::new();
    for folder in folders {
        chains.push(stage(folder).await.into_chain(Operation::Replace, RowCounts::default()));
    }
    chains
}

async fn win_jointly(folders: &[&Folder]) {
    assert!(matches!(folders[0].lake.publish(chains(folders).await).await.unwrap(), Publish::Done(_)));
}

async fn version(reads: &mut ConsistentReads, folder: &Folder) -> Result<u64> {
    Ok(reads.open(folder.clone()).await?.map_or(0, |table| table.state.version.0))
}

#[tokio::test]
async fn a_reader_sees_a_joint_commit_in_all_its_tables_or_in_none() {
    let dir = tempfile::tempdir().unwrap();
    let ([a, b, c, d], mut reads) = (tables(&dir), ConsistentReads::default());
    win_jointly(&[&a, &b]).await;
    assert_eq!(version(&mut reads, &a).await.unwrap(), 1);
    win_jointly(&[&a, &b]).await;
    win_jointly(&[&b, &c]).await;
    assert!(wins(stage(&d).await).await);
    for (folder, expected) in [(&b, 1), (&c, 0), (&d, 1)] {
        assert_eq!(version(&mut reads, folder).await.unwrap(), expected);
    }
    // No version of `b` goes with both the old `a` and the new `c`.
    let mut reads = ConsistentReads::default();
    version(&mut reads, &a).await.unwrap();
    win_jointly(&[&a, &b]).await;
    win_jointly(&[&b, &c]).await;
    assert_eq!(version(&mut reads, &c).await.unwrap(), 2);
    assert_eq!(version(&mut reads, &b).await.unwrap_err().hint(), Some("run it again"));
}

#[tokio::test]
async fn a_joint_commit_that_loses_one_table_changes_none() {
    let dir = tempfile::tempdir().unwrap();
    let [a, b] = tables(&dir);
    let slow = chains(&[&a, &b]).await;
    assert!(wins(stage(&b).await).await);
    assert!(matches!(a.lake.publish(slow).await.unwrap(), Publish::LostRace(table) if table == *b.name()));
    assert!(a.existing().await.unwrap().state.is_dropped());
    assert_eq!((data_files(&a).await, data_files(&b).await), (0, 1));
    win_jointly(&[&a, &b]).await;
    assert_eq!(a.existing().await.unwrap().state.live_rows(), 1);
}

#[tokio::test]
async fn an_undecided_entry_is_passed_over_by_readers_and_aborted_by_a_writer() {
    let dir = tempfile::tempdir().unwrap();
    let [a, b] = tables(&dir);
    win_jointly(&[&a, &b]).await;
    let before = a.existing().await.unwrap().state;
    let mut commit = chains(&[&a]).await.remove(0).commits.remove(0);
    let joint = Joint { id: uuid::Uuid::new_v4(), last: commit.version, entries: 2, rows_before: 1 };
    commit.joint = Some(joint);
    log::append(&a, &commit, false).await.unwrap();
    assert_eq!(a.existing().await.unwrap().state, before);
    assert!(!wins(stage(&a).await).await);
    assert!(!a.lake.decision(joint.id).await.unwrap().unwrap().is_committed);
    assert!(a.existing().await.unwrap().state.has_rows_of(&before));
    assert!(wins(stage(&a).await).await);
}

#[tokio::test]
async fn a_decision_stays_while_an_entry_needs_it_and_its_loss_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    let [a, b] = tables(&dir);
    win_jointly(&[&a, &b]).await;
    let decisions = async || a.lake.root.join("_incx/decisions").list().await.unwrap();
    let place = decisions().await.remove(0).place;
    let bytes = place.get().await.unwrap();
    place.delete().await.unwrap();
    assert_eq!(tables::<1>(&dir)[0].latest().await.unwrap_err().kind(), ErrorKind::Damaged);
    place.put(bytes.into()).await.unwrap();
    for (folder, left) in [(&a, 1), (&b, 0)] {
        assert!(wins(stage(folder).await).await);
        vacuum(folder, Duration::MAX).await;
        a.lake.vacuum_decisions().await.unwrap();
        assert_eq!(decisions().await.len(), left);
    }
}
