//! Files for DataFusion's own operators to spill to. They have no names, so none can outlive the process.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::stream::{self, BoxStream, StreamExt};

use crate::write::cannot_spill;

const READ_BYTES: usize = 128 << 10;

pub fn unnamed() -> DiskManagerBuilder {
    DiskManagerBuilder::default().with_temp_file_factory(Arc::new(Factory))
}

struct Factory;

#[derive(Clone)]
struct Unnamed(Arc<File>);

impl TempFileFactory for Factory {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Unnamed(Arc::new(tempfile::tempfile().map_err(cannot_spill)?))))
    }
}

impl SpillFile for Unnamed {
    fn size(&self) -> Option<u64> {
        self.0.metadata().ok().map(|file| file.len())
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (file, mut offset) = (self.0.clone(), 0);
        let next = move || {
            let mut bytes = vec![0; READ_BYTES];
            let read = file.read_at(&mut bytes, offset).map_err(cannot_spill)?;
            bytes.truncate(read);
            offset += read as u64;
            Ok((read > 0).then(|| bytes.into()))
        };
        Ok(stream::iter(std::iter::repeat_with(next).map_while(Result::transpose)).boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Unnamed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes).map_err(|error| io::Error::other(cannot_spill(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Unnamed {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
