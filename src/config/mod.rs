//! From settings, as flags and scenario files give them, to plans.

pub mod builder;
mod contender;
mod dataset;
pub mod flags;
mod groups;
mod implied;
mod layers;
pub mod own_part;
pub mod request;
pub mod scenario;
pub mod settings;
pub mod sides;
pub mod sought;
pub mod start;
pub mod suite;
pub mod text;
pub mod vary;
