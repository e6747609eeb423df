//! Reading saved results, and writing outputs.

mod read;
mod write;

pub use read::{AlreadyRead, Together, parse, read, read_together};
pub use write::{check_writable, is_stream, write_atomically};

/// The message of an I/O error in lower case, without its `(os error N)` suffix.
fn cause(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error")
        .next()
        .unwrap_or_default()
        .to_lowercase()
}
