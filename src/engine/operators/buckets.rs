//! Deals rows out to buckets that fit a core's cache. A bucket is the unit of work, and of spilling.
//!
//! Equal keys share a bucket, and rows keep the order of their partitions and of their arrival.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::sort_keys::Grouped;
use crate::Result;
use crate::scan::{BATCH_ROWS, Batches, batch_of, rows_per_batch};
use crate::write::{Resources, Spool, detach, size_of};

const BUCKETS: usize = 256;
/// Rows are dealt this many at a time, so that each bucket's share is worth an array.
pub const RUN_ROWS: usize = 1 << 17;
const RUN_BYTES: usize = 16 << 20;
/// Buckets are joined up to this many rows.
const FEW_ROWS: usize = 1 << 15;
/// How often a bucket that is too large is dealt again.
const MAX_LEVEL: u64 = 3;

/// Each row's bucket. A bucket that is dealt again has the next level, which must spread its keys afresh.
pub type Route = Arc<dyn Fn(&RecordBatch, u64) -> Result<Vec<u8>> + Send + Sync>;

pub fn by_hash(keys: impl Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Send + Sync + 'static) -> Route {
    Arc::new(move |rows, level| {
        let mut hashes = vec![0; rows.num_rows()];
        create_hashes(&keys(rows)?, &RandomState::with_seed(level + 1), &mut hashes)?;
        Ok(hashes.into_iter().map(|hash| (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8).collect())
    })
}

/// Some rows, in memory or spilled.
#[derive(Clone, Default)]
pub struct Bucket {
    pieces: Vec<(Arc<Mutex<Spool>>, usize)>,
    pub rows: usize,
    pub bytes: usize,
}

impl Bucket {
    pub async fn collect(mut rows: Batches, resources: Arc<Resources>) -> Result<Self> {
        let (mut bucket, spool) = (Self::default(), Arc::new(Mutex::new(Spool::new(&resources))));
        while let Some(batch) = rows.try_next().await? {
            bucket.push(&spool, batch)?;
        }
        Ok(bucket)
    }

    fn push(&mut self, shared: &Arc<Mutex<Spool>>, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() > 0 {
            let (mut spool, rows) = (shared.lock(), batch.num_rows());
            let (at, bytes) = (spool.len(), spool.bytes);
            spool.push(batch)?;
            self.pieces.push((shared.clone(), at));
            (self.rows, self.bytes) = (self.rows + rows, self.bytes + spool.bytes - bytes);
        }
        Ok(())
    }

    pub fn joined(buckets: impl IntoIterator<Item = Self>) -> Self {
        buckets.into_iter().fold(Self::default(), |mut all, next| {
            all.pieces.extend(next.pieces);
            Self { pieces: all.pieces, rows: all.rows + next.rows, bytes: all.bytes + next.bytes }
        })
    }

    /// Whether the rows are few enough for one core to hold at once.
    pub fn fits(&self, resources: &Resources) -> bool {
        self.bytes <= resources.core_memory() && self.rows < i32::MAX as usize
    }

    /// Whether two buckets are so small that one would do.
    pub fn is_small_with(&self, next: &Self, resources: &Resources) -> bool {
        self.rows + next.rows <= FEW_ROWS && self.bytes + next.bytes <= resources.core_memory().min(RUN_BYTES)
    }

    /// At most so many of the batches, evenly spaced. They can be read again.
    pub fn sample(&self, most: usize) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let pieces = self.pieces.iter().step_by(self.pieces.len().div_ceil(most).max(1)).cloned().collect_vec();
        pieces.into_iter().map(|(spool, at)| spool.lock().get(at))
    }

    /// The rows in at most so many stretches, each of which frees its batches as it gives them.
    pub fn stretches(self, most: usize) -> Vec<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let stretches = self.pieces.chunks(self.pieces.len().div_ceil(most).max(1)).map(<[_]>::to_vec);
        stretches.map(|pieces| pieces.into_iter().map(|(spool, at)| spool.lock().take(at))).collect()
    }

    pub fn pieces(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        self.stretches(1).into_iter().flatten()
    }

    /// The rows in batches of the usual size.
    pub fn batches(self) -> Batches {
        let joined = self.pieces().batching(|pieces| {
            let (mut some, mut rows, mut bytes) = (Vec::new(), 0, 0);
            while rows < BATCH_ROWS / 2 && bytes < RUN_BYTES / 8 {
                let piece = match pieces.next() {
                    Some(Ok(piece)) => piece,
                    Some(Err(error)) => return Some(Err(error)),
                    None => break,
                };
                (rows, bytes) = (rows + piece.num_rows(), bytes + size_of(&piece));
                some.push(piece);
            }
            Some(concat_batches(some.first()?.schema_ref(), &some).map_err(Into::into))
        });
        stream::iter(joined).boxed()
    }

    pub fn load(self, schema: &SchemaRef) -> Result<RecordBatch> {
        Ok(concat_batches(schema, &self.pieces().collect::<Result<Vec<_>>>()?)?)
    }
}

/// Deals out the rows of one stream.
pub struct Dealer {
    route: Route,
    level: u64,
    resources: Arc<Resources>,
    spool: Arc<Mutex<Spool>>,
    /// Empty until a run has been dealt.
    buckets: Vec<Bucket>,
    run: Vec<RecordBatch>,
    run_size: (usize, usize),
}

impl Dealer {
    pub fn new(route: &Route, resources: &Arc<Resources>) -> Self {
        let (spool, (buckets, run, run_size)) = (Arc::new(Mutex::new(Spool::new(resources))), Default::default());
        Self { route: route.clone(), level: 0, resources: resources.clone(), spool, buckets, run, run_size }
    }

    pub async fn deal_all(mut self, mut rows: Batches) -> Result<Self> {
        while let Some(batch) = rows.try_next().await? {
            self.push(batch)?;
        }
        self.end()
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.run_size = (self.run_size.0 + batch.num_rows(), self.run_size.1 + size_of(&batch));
        self.run.extend((batch.num_rows() > 0).then_some(batch));
        let is_full = self.run_size.0 >= RUN_ROWS || self.run_size.1 > RUN_BYTES.min(self.resources.core_memory() / 2);
        if is_full { self.deal() } else { Ok(()) }
    }

    /// Deals the last rows, unless they are the only ones and may need no buckets.
    pub fn end(mut self) -> Result<Self> {
        if !self.buckets.is_empty() {
            self.deal()?;
        }
        Ok(self)
    }

    fn deal(&mut self) -> Result<()> {
        self.buckets.resize_with(BUCKETS, Bucket::default);
        let Some(schema) = self.run.first().map(RecordBatch::schema) else { return Ok(()) };
        let run = concat_batches(&schema, &std::mem::take(&mut self.run))?;
        let grouped = Grouped::new((self.route)(&run, self.level)?.iter().map(|&at| usize::from(at)), BUCKETS);
        let places = grouped.indices();
        for (bucket, range) in self.buckets.iter_mut().zip(grouped.ranges()).filter(|(_, range)| !range.is_empty()) {
            bucket.push(&self.spool, detach(&taken(&run, &places.slice(range.start, range.len()))?)?)?;
        }
        self.run_size = (0, 0);
        Ok(())
    }

    /// The buckets of several streams, in order.
    pub fn buckets(dealers: Vec<Self>) -> Result<Vec<Bucket>> {
        let mut all = vec![Bucket::default(); BUCKETS];
        for mut dealer in dealers {
            dealer.deal()?;
            all = all.into_iter().zip(dealer.buckets).map(|pair| Bucket::joined(<[_; 2]>::from(pair))).collect();
        }
        Ok(all)
    }

    fn undealt(self) -> Result<Bucket> {
        let mut bucket = Bucket::default();
        self.run.into_iter().try_for_each(|batch| bucket.push(&self.spool, batch))?;
        Ok(bucket)
    }
}

/// Rows of `N` kinds, such as the sides of a join, that are dealt by the same keys and worked on a bucket at a time.
pub struct Work<const N: usize> {
    pub routes: [Route; N],
    /// How many of the kinds, from the first, are held in memory. A bucket is dealt again if those do not fit.
    pub held: usize,
    pub resources: Arc<Resources>,
    pub on_bucket: Box<dyn Fn([Bucket; N]) -> Result<Batches> + Send + Sync>,
}

impl<const N: usize> Work<N> {
    /// A stream for each bucket, which starts its work when it is read.
    pub fn over(self: Arc<Self>, dealers: [Vec<Dealer>; N]) -> Result<Vec<Batches>> {
        if dealers.iter().flatten().any(|dealer| !dealer.buckets.is_empty()) {
            return self.over_buckets(dealers, 0);
        }
        let mut only = std::array::from_fn(|_| Bucket::default());
        for (bucket, dealers) in only.iter_mut().zip(dealers) {
            *bucket = dealers.into_iter().map(Dealer::undealt).process_results(|all| Bucket::joined(all))?;
        }
        Ok(vec![lazily(move || (self.on_bucket)(only))])
    }

    fn over_buckets(self: Arc<Self>, dealers: [Vec<Dealer>; N], level: u64) -> Result<Vec<Batches>> {
        let mut kinds: Vec<_> = dealers.into_iter().map(Dealer::buckets).try_collect()?;
        let buckets = (0..BUCKETS).map(|at| std::array::from_fn(|kind| std::mem::take(&mut kinds[kind][at])));
        let buckets = buckets.filter(|bucket: &[Bucket; N]| bucket.iter().any(|rows| rows.rows > 0));
        let buckets = buckets.coalesce(|mut one, mut next| {
            if !one.iter().zip(&next).all(|(one, next)| one.is_small_with(next, &self.resources)) {
                return Err((one, next));
            }
            Ok(std::array::from_fn(|kind| Bucket::joined([&mut one[kind], &mut next[kind]].map(std::mem::take))))
        });
        let buckets = buckets.collect_vec();
        let held = |bucket: &[Bucket; N]| bucket[..self.held].iter().map(|rows| rows.rows).sum::<usize>();
        let total: usize = buckets.iter().map(held).sum();
        let start = |bucket: [Bucket; N]| {
            // A bucket that took most of the rows again has one hot key, which no hash can split.
            let may_split = level < MAX_LEVEL && (level == 0 || 2 * held(&bucket) <= total) && held(&bucket) > 1;
            let (work, fits) = (self.clone(), bucket[..self.held].iter().all(|rows| rows.fits(&self.resources)));
            lazily(move || if may_split && !fits { work.split(bucket, level + 1) } else { (work.on_bucket)(bucket) })
        };
        Ok(buckets.into_iter().map(start).collect())
    }

    /// Works on one stream of the last kind, in which rows with equal `columns` are adjacent. Those are among the keys,
    /// so the stream is only cut where they change.
    pub fn over_adjacent(self: Arc<Self>, rows: Batches, columns: Vec<usize>) -> Batches {
        let cutter = Cutter { rows: rows.fuse().boxed(), left: None, columns, resources: self.resources.clone() };
        let work = stream::try_unfold(cutter, Cutter::next).map(move |rows| {
            let (rows, mut bucket) = (rows?, std::array::from_fn(|_| Bucket::default()));
            let fits = rows.fits(&self.resources);
            bucket[N - 1] = rows;
            if fits { (self.on_bucket)(bucket) } else { self.clone().split(bucket, 1) }
        });
        work.try_flatten().boxed()
    }

    fn split(self: Arc<Self>, bucket: [Bucket; N], level: u64) -> Result<Batches> {
        let mut dealers =
            self.routes.each_ref().map(|route| vec![Dealer { level, ..Dealer::new(route, &self.resources) }]);
        for (dealer, rows) in dealers.iter_mut().flatten().zip(bucket) {
            rows.pieces().try_for_each(|batch| dealer.push(batch?))?;
        }
        Ok(stream::iter(self.over_buckets(dealers, level)?).flatten().boxed())
    }
}

/// Cuts a stream into buckets, between rows that differ in some columns.
struct Cutter {
    rows: Batches,
    /// The rest of the batch that the last cut fell in.
    left: Option<RecordBatch>,
    columns: Vec<usize>,
    resources: Arc<Resources>,
}

impl Cutter {
    async fn next(mut self) -> Result<Option<(Bucket, Self)>> {
        let (mut bucket, spool) = (Bucket::default(), Arc::new(Mutex::new(Spool::new(&self.resources))));
        let mut closing = None;
        while let Some(batch) = match self.left.take() {
            None => self.rows.try_next().await?,
            left => left,
        } {
            let end = closing.as_ref().map_or(Ok(batch.num_rows()), |last| self.alike(last, &batch))?;
            bucket.push(&spool, batch.slice(0, end))?;
            if end < batch.num_rows() {
                self.left = Some(batch.slice(end, batch.num_rows() - end));
                break;
            }
            if end > 0 && !bucket.is_small_with(&bucket, &self.resources) {
                closing = Some(batch.slice(end - 1, 1));
            }
        }
        Ok((bucket.rows > 0).then_some((bucket, self)))
    }

    /// How many of a batch's first rows are like one row.
    fn alike(&self, row: &RecordBatch, batch: &RecordBatch) -> Result<usize> {
        self.columns.iter().try_fold(batch.num_rows(), |most, &at| {
            let compare = make_comparator(row.column(at), batch.column(at), Default::default())?;
            Ok((0..most).take_while(|&other| compare(0, other).is_eq()).count())
        })
    }
}

/// A stream that is made when it is first read. Other tasks get a turn before that.
pub fn lazily(start: impl FnOnce() -> Result<Batches> + Send + 'static) -> Batches {
    let start = async {
        tokio::task::yield_now().await;
        start()
    };
    stream::once(start).try_flatten().boxed()
}

pub fn taken(rows: &RecordBatch, places: &UInt32Array) -> Result<RecordBatch> {
    let columns = rows.columns().iter().map(|column| take(column, places, None)).try_collect()?;
    batch_of(rows.schema(), columns, places.len())
}

/// A batch's rows in batches of the usual size.
pub fn sliced(rows: RecordBatch) -> Batches {
    let sample = rows.slice(0, rows.num_rows().min(256));
    let each = rows_per_batch(size_of(&sample) / sample.num_rows().max(1));
    let starts = (0..rows.num_rows()).step_by(each);
    stream::iter(starts.map(move |at| Ok(rows.slice(at, each.min(rows.num_rows() - at))))).boxed()
}
