//! One column's statistics over a list of zones, which are files, row groups or pages.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use incx_storage::format::{Bound, ColumnStats};
use incx_storage::time::{Kind, WITH_OFFSET, cast_exactly};

#[derive(Clone, Debug)]
pub struct Zones {
    /// NULL where no bound is known. Timestamps that keep an offset are bounded only by their instants.
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: Vec<Option<u64>>,
    pub rows: Vec<u64>,
}

impl Zones {
    /// From each file's statistics and physical row count.
    pub fn of_files(files: &[(&ColumnStats, u64)], kind: &DataType) -> Option<Self> {
        let bounds = |side: fn(&ColumnStats) -> Option<&Bound>| {
            let bounds = files.iter().map(|(stats, _)| side(stats)).collect::<Vec<_>>();
            match kind {
                &WITH_OFFSET => {
                    cast_exactly(&Bound::to_array(&bounds, &Kind::Instant.data_type(true)).ok()?, kind).ok()
                }
                _ => Bound::to_array(&bounds, kind).ok(),
            }
        };
        Some(Self {
            min: bounds(|stats| stats.min.as_ref())?,
            max: bounds(|stats| stats.max.as_ref())?,
            nulls: files.iter().map(|(stats, _)| stats.nulls).collect(),
            rows: files.iter().map(|(_, rows)| *rows).collect(),
        })
    }

    pub fn may_have_null(&self, zone: usize) -> bool {
        self.nulls[zone] != Some(0)
    }

    pub fn may_have_value(&self, zone: usize) -> bool {
        self.nulls[zone] != Some(self.rows[zone])
    }

    /// The statistics of all the zones together. `exact` says which zones' lower and upper bounds are values.
    pub fn total(&self, exact: [&dyn Fn(usize) -> bool; 2]) -> ColumnStats {
        let extreme = |bounds: &ArrayRef, exact: &dyn Fn(usize) -> bool, beats: fn(&Bound, &Bound) -> bool| {
            let mut best: Option<(Bound, bool)> = None;
            for (zone, bound) in Bound::from_array(bounds).into_iter().enumerate() {
                if self.may_have_value(zone) {
                    let bound = bound?;
                    if best.as_ref().is_none_or(|(best, _)| beats(&bound, best)) {
                        best = Some((bound, !exact(zone)));
                    }
                }
            }
            best
        };
        let (min, loose_min) = extreme(&self.min, exact[0], Bound::lt).unzip();
        let (max, loose_max) = extreme(&self.max, exact[1], Bound::gt).unzip();
        let (loose_min, loose_max) = (loose_min.unwrap_or_default(), loose_max.unwrap_or_default());
        let nulls = self.nulls.iter().copied().sum();
        ColumnStats { min, max, loose_min, loose_max, nulls, ..ColumnStats::default() }
    }
}
