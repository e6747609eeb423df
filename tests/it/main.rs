//! All integration tests, in one binary so that they link once.

mod support;
mod traffic;

mod causes;
mod cli;
mod clients;
mod data;
mod dialects;
mod drills;
mod embedded;
mod engine;
mod experiments;
mod layers;
mod moves;
mod parts;
mod reports;
mod revisions;
