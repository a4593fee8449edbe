//! Files held in memory.
