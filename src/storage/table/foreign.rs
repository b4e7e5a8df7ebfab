//! Tables of other lakes, which are only read. The database in such a name is followed by `@` and the lake's location,
//! so a stored view that uses one needs nothing else to find it.

use percent_encoding::percent_decode_str;

use super::Lake;
use crate::Result;
use crate::format::RelationName;

impl Lake {
    /// What this lake calls a table of the lake at a path or a URL.
    pub fn name_in(&self, location: &str, name: &RelationName) -> Result<RelationName> {
        let other = self.root.other_lake(location)?;
        if other.address() == self.root.address() || name.is_foreign() {
            return Ok(name.clone());
        }
        // Names are matched regardless of case, and locations are not.
        let spell = |byte: u8| match byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"/:-_.".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02x}"),
        };
        let location: String = other.to_string().bytes().map(spell).collect();
        Ok(RelationName { database: format!("{}@{location}", name.database), ..name.clone() })
    }

    /// The lake that a database is in.
    pub(super) fn holding(&self, database: &str) -> Result<Self> {
        let Some(location) = RelationName::split_database(database).1 else { return Ok(self.clone()) };
        let root = self.root.other_lake(&percent_decode_str(location).decode_utf8_lossy())?;
        Ok(Self { shared: self.shared.clone(), ..Self::new(root) })
    }
}
