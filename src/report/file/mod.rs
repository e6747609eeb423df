//! Reading saved results, and writing outputs.

mod read;
mod write;

pub use read::{parse, read, read_together};
pub use write::{check_writable, is_stream, write_atomically};

/// The system's words for an error, without its number.
fn cause(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error")
        .next()
        .unwrap_or_default()
        .to_lowercase()
}
