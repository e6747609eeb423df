//! The labels that experiments put on their runs.

/// The round that a run belongs to, from 1.
pub const TRIAL: &str = "trial";
/// The side of a comparison.
pub const SIDE: &str = "side";
/// The label that names what `explain` ran the load against.
pub const AGAINST: &str = "against";
/// The label of a comparison's runs that were made only for their profiles, and count in no other verdict.
pub const PROFILED: &str = "profiled";
