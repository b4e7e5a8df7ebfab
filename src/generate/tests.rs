//! The distribution of lateness, and the encoding of files. tests/scripts/generate.txt has the rest.

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use itertools::Itertools;

use super::events::Slot;
use super::rows::Column;
use super::{EventKeys, Events};

#[test]
fn lateness_has_its_percentiles_and_its_stragglers() {
    let rows = 200_000;
    let events = Events::new(7, 1, rows, 1, EventKeys::Integer).unwrap();
    let slots = (0..rows).map(|row| Slot { day: 7, row }).collect_vec();
    let batch = events.batch(&slots, &[Column::LoadedAt, Column::Timestamp]).unwrap();
    let times = |at: usize| batch.column(at).as_primitive::<TimestampMicrosecondType>().values().iter();
    let hours = times(0).zip(times(1)).map(|(loaded, happened)| (loaded - happened) as f64 / 3.6e9);
    let hours = hours.sorted_by(f64::total_cmp).collect_vec();

    let percentile = |percent: usize| hours[hours.len() * percent / 100];
    assert!((0.45..0.50).contains(&percentile(50)), "{}", percentile(50));
    // The stragglers lift it a little above 3.2.
    assert!((3.15..3.35).contains(&percentile(99)), "{}", percentile(99));
    // Three in four of 200 stragglers.
    assert!((115..185).contains(&hours.iter().filter(|&&late| late > 12.0).count()));
    // `_loaded_at` is cut to the minute.
    assert!(hours[0] > -1.0 / 60.0 && (45.0..48.0).contains(&hours[hours.len() - 1]));
}

#[test]
fn files_are_small_and_the_same_on_any_number_of_cores() {
    // More than one row group.
    let rows = 140_000;
    let written = |cores: usize| {
        let (folder, events) = (tempfile::tempdir().unwrap(), Events::new(31, 1, rows, 1, EventKeys::Integer).unwrap());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(cores).build().unwrap();
        let size = pool.install(|| events.write(folder.path(), &|| {})).unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        (size, std::fs::read(folder.path().join("events_2024-02-01.parquet")).unwrap())
    };
    let (size, bytes) = written(1);
    assert_eq!(size, bytes.len() as u64);
    assert!(size < 15 * rows, "{size}");
    assert!(written(3).1 == bytes);
}
