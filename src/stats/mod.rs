//! What a comparison may claim.
