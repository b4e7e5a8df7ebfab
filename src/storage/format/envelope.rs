//! Every metadata file is one header line, `incx <format version> <CRC-32 of the body>`, and a JSON body.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

const FORMAT_VERSION: u32 = 3;

pub fn seal(value: &impl Serialize) -> Result<Vec<u8>> {
    let body = serde_json::to_vec(value).map_err(|error| Error::internal(error.to_string()))?;
    let mut bytes = format!("incx {FORMAT_VERSION} {:08x}\n", crc32fast::hash(&body)).into_bytes();
    bytes.extend(body);
    Ok(bytes)
}

pub fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (version, checksum, body) = split(bytes).ok_or_else(|| Error::damaged("its header is damaged"))?;
    if version > FORMAT_VERSION {
        let message = format!("it has format version {version}, and this incx reads up to {FORMAT_VERSION}");
        return Err(Error::damaged(message).with_hint("upgrade incx"));
    }
    if crc32fast::hash(body) != checksum {
        return Err(Error::damaged("it is damaged: the checksum does not match"));
    }
    serde_json::from_slice(body).map_err(|error| Error::damaged(format!("it is damaged: {error}")))
}

fn split(bytes: &[u8]) -> Option<(u32, u32, &[u8])> {
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    let (version, checksum) = str::from_utf8(&bytes[..end]).ok()?.strip_prefix("incx ")?.split_once(' ')?;
    Some((
        version.parse().ok().filter(|version| *version > 0)?,
        u32::from_str_radix(checksum, 16).ok()?,
        &bytes[end + 1..],
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damaged_byte_or_a_newer_version_is_refused() {
        let sealed = seal(&[1, 2, 3]).unwrap();
        assert_eq!(open::<Vec<u8>>(&sealed).unwrap(), [1, 2, 3]);
        for at in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[at] ^= 4;
            assert!(open::<Vec<u8>>(&damaged).is_err(), "byte {at}");
        }
        assert_eq!(open::<u8>(b"incx 4 0\n").unwrap_err().hint(), Some("upgrade incx"));
    }
}
