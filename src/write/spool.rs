//! Batches put aside for later: in memory while the staging share lasts, and then in a temporary file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;

use super::rows::{BATCH_ROWS, Rows, detach, size_of};
use super::{Keys, Resources};
use crate::{Error, Result};

/// Each slice has a file of its own.
const MAX_SLICES: usize = 256;

pub struct Spool {
    resources: Arc<Resources>,
    memory: MemoryReservation,
    /// The spill file. It has no name, so it vanishes however the process ends.
    file: Option<Mutex<File>>,
    entries: Vec<Entry>,
    pub rows: usize,
    pub bytes: usize,
}

enum Entry {
    Held(RecordBatch, usize),
    Spilled { offset: u64, len: usize },
    Taken,
}

impl Spool {
    pub fn new(resources: &Arc<Resources>) -> Self {
        let (resources, memory) = (resources.clone(), resources.reserve());
        Self { resources, memory, file: None, entries: Vec::new(), rows: 0, bytes: 0 }
    }

    /// The number of batches.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let size = size_of(&batch);
        self.rows += batch.num_rows();
        self.bytes += size;
        let entry =
            if self.memory.try_grow(size).is_ok() { Entry::Held(batch, size) } else { self.spill(&batch, size)? };
        self.entries.push(entry);
        Ok(())
    }

    fn spill(&mut self, batch: &RecordBatch, size: usize) -> Result<Entry> {
        let mut encoder = StreamWriter::try_new(Vec::with_capacity(size + 8192), batch.schema_ref())?;
        encoder.write(&detach(batch)?)?;
        let bytes = encoder.into_inner()?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Mutex::new(tempfile::tempfile().map_err(cannot_spill)?)),
        };
        let offset = file.get_mut().seek(SeekFrom::End(0)).map_err(cannot_spill)?;
        file.get_mut().write_all(&bytes).map_err(cannot_spill)?;
        Ok(Entry::Spilled { offset, len: bytes.len() })
    }

    pub fn get(&self, at: usize) -> Result<RecordBatch> {
        let decoded = match (&self.entries[at], &self.file) {
            (Entry::Held(batch, _), _) => Some(batch.clone()),
            (Entry::Spilled { offset, len }, Some(file)) => {
                let mut bytes = Vec::with_capacity(*len);
                let mut file = file.lock();
                file.seek(SeekFrom::Start(*offset)).map_err(cannot_spill)?;
                (&*file).take(*len as u64).read_to_end(&mut bytes).map_err(cannot_spill)?;
                drop(file);
                StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?
            }
            _ => None,
        };
        decoded.ok_or_else(|| Error::internal("a staged batch is gone"))
    }

    /// Gives a batch for the last time, and frees its memory.
    pub fn take(&mut self, at: usize) -> Result<RecordBatch> {
        let batch = self.get(at)?;
        if let Entry::Held(_, size) = std::mem::replace(&mut self.entries[at], Entry::Taken) {
            self.memory.shrink(size);
        }
        Ok(batch)
    }

    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        (0..self.len()).map(|at| self.get(at))
    }

    pub fn load(&self) -> Result<Rows> {
        self.batches().collect::<Result<_>>().map(Rows::new)
    }

    /// Splits the rows into slices of about `max_bytes`, keeping their order. Equal keys share a slice.
    pub fn into_slices(mut self, max_bytes: usize, keys: &dyn Fn(&Rows) -> Result<Keys>) -> Result<Vec<Self>> {
        if self.bytes <= max_bytes && self.rows < i32::MAX as usize {
            return Ok(vec![self]);
        }
        let count = self.bytes.div_ceil(max_bytes.max(1)).max(self.rows >> 29).clamp(2, MAX_SLICES);
        let mut slices: Vec<_> = (0..count).map(|_| Self::new(&self.resources)).collect();
        let (mut gathered, mut rows, mut bytes) = (Vec::new(), 0, 0);
        for at in 0..self.len() {
            let batch = self.take(at)?;
            (rows, bytes) = (rows + batch.num_rows(), bytes + size_of(&batch));
            gathered.push(batch);
            // Splitting many batches at a time keeps the pieces from being tiny.
            if rows < count * BATCH_ROWS && bytes < max_bytes && at + 1 < self.len() {
                continue;
            }
            let some = Rows::new(std::mem::take(&mut gathered));
            let mut members = vec![Vec::new(); count];
            for (row, hash) in keys(&some)?.hashes().into_iter().enumerate() {
                // These bits are not the ones by which a slice's own hash table places keys.
                members[((hash >> 8) as u16 as usize * count) >> 16].push(row as u32);
            }
            for (slice, members) in slices.iter_mut().zip(members).filter(|(_, members)| !members.is_empty()) {
                slice.push(detach(&some.take(&members)?)?)?;
            }
            (rows, bytes) = (0, 0);
        }
        slices.retain(|slice| slice.rows > 0);
        Ok(slices)
    }
}

pub fn cannot_spill(error: std::io::Error) -> Error {
    Error::storage(format!("cannot spill to `{}`: {error}", std::env::temp_dir().display()))
        .with_hint("free some space there, set TMPDIR to another folder, or raise `--memory-limit`")
}
