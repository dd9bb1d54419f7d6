//! How large a ring can be, what it locks, and when it should wake its reader.
