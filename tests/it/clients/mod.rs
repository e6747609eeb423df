//! `respbench clients`, on the real libraries and real servers.

#[cfg(feature = "clients")]
mod counts;
#[cfg(feature = "clients")]
mod faults;
#[cfg(feature = "clients")]
mod receivers;
#[cfg(feature = "clients")]
mod settings;
#[cfg(feature = "trace")]
mod trace;

#[cfg(feature = "clients")]
const LIBRARIES: [&str; 3] = ["fred", "redis-rs", "redis-rs-bb8"];

#[cfg(feature = "clients")]
fn clients(library: &str, line: &str) -> crate::support::Respbench {
    crate::support::respbench("clients --library")
        .arg(library)
        .line(line)
        .json()
}

#[cfg(not(feature = "clients"))]
#[test]
fn a_build_without_the_libraries_says_how_to_get_them() {
    crate::support::respbench("clients --embedded")
        .run()
        .exits(2)
        .says("--features clients");
}

#[cfg(all(feature = "clients", not(feature = "trace")))]
#[test]
fn a_build_without_tracing_says_how_to_get_it() {
    clients("fred", "--embedded --trace stdout")
        .run()
        .exits(2)
        .says("--features trace");
}
