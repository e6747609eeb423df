//! Turns the settings from flags and scenario files into plans.

pub mod builder;
mod contender;
mod dataset;
pub mod flags;
mod groups;
mod implied;
mod layers;
mod local_part;
pub mod request;
pub mod scenario;
pub mod settings;
pub mod sides;
pub mod sought;
pub mod start;
pub mod suite;
pub mod text;
pub mod vary;
