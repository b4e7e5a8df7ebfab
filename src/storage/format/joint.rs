//! A joint commit is log entries, in one table or several, that all count or do not by one decision.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{RelationName, Version};

/// What a log entry says of the joint commit that it is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joint {
    /// The name of the decision.
    pub id: Uuid,
    /// The joint commit's last version of this table.
    pub last: Version,
    /// Its entries in all tables, which tell a rival how long to wait for it.
    pub entries: u64,
    /// The table's rows, should it be aborted.
    pub rows_before: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Decision {
    /// A random id, which tells a writer whether the decision is its own.
    pub writer: Uuid,
    pub is_committed: bool,
    /// Empty when a rival has aborted the commit.
    pub members: Vec<Member>,
}

/// The versions of one table that a joint commit makes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub table: RelationName,
    pub first: Version,
    pub last: Version,
}
