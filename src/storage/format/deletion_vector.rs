//! The physical positions of a file's deleted rows, in Delta Lake's layout, so that a Delta log can share the bytes.

use roaring::{RoaringBitmap, RoaringTreemap};

use crate::{Error, Result};

/// The first byte of a file of deletion vectors.
pub(crate) const FILE_VERSION: u8 = 1;
/// The bytes around a vector that its recorded size leaves out: the length before it and the checksum after it.
pub const FRAME: u64 = 8;
const MAGIC: [u8; 4] = 1_681_511_377_u32.to_le_bytes();

/// Appends one vector to a file, and returns its size.
pub fn append(file: &mut Vec<u8>, mut positions: RoaringBitmap) -> Result<u64> {
    positions.optimize();
    let mut body = MAGIC.to_vec();
    RoaringTreemap::from_bitmaps([(0, positions)])
        .serialize_into(&mut body)
        .map_err(|error| Error::internal(error.to_string()))?;
    file.extend((body.len() as u32).to_be_bytes());
    file.extend(&body);
    file.extend(crc32fast::hash(&body).to_be_bytes());
    Ok(body.len() as u64)
}

/// Reads one vector, from its length to its checksum.
pub fn decode(framed: &[u8]) -> Result<RoaringBitmap> {
    let parse = || {
        let (length, rest) = framed.split_first_chunk::<4>()?;
        let (body, checksum) = rest.split_last_chunk::<4>()?;
        let intact = u32::from_be_bytes(*length) as usize == body.len()
            && u32::from_be_bytes(*checksum) == crc32fast::hash(body);
        let positions = RoaringTreemap::deserialize_from(body.strip_prefix(&MAGIC).filter(|_| intact)?).ok()?;
        positions.bitmaps().next().map(|(_, low)| low.clone())
    };
    parse().ok_or_else(|| Error::damaged("a deletion vector in it is damaged"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_has_deltas_frame_and_damage_is_noticed() {
        let positions: RoaringBitmap = (5..70_000).chain([3, 900_000]).collect();
        let mut file = Vec::new();
        let size = append(&mut file, positions.clone()).unwrap();
        assert_eq!(size + FRAME, file.len() as u64);
        assert_eq!(file[4..8], [0xD1, 0xD3, 0x39, 0x64]);
        assert_eq!(decode(&file).unwrap(), positions);
        for at in 0..file.len() {
            let mut damaged = file.clone();
            damaged[at] ^= 1;
            assert!(decode(&damaged).is_err(), "byte {at}");
        }
    }
}
