//! What every command of the embedded server has: an arity, and an outcome.

pub(super) const SYNTAX: &str = "ERR syntax error";

pub(super) const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";

/// On `Err`, the command has written nothing and this text is its reply.
pub(super) type Outcome = Result<(), &'static str>;

/// How many words a command takes, its name included.
#[derive(Clone, Copy)]
pub(super) enum Arity {
    Exactly(usize),
    AtLeast(usize),
    Pairs,
}

impl Arity {
    pub fn allows(self, words: usize) -> bool {
        match self {
            Arity::Exactly(count) => words == count,
            Arity::AtLeast(count) => words >= count,
            Arity::Pairs => words >= 3 && words % 2 == 1,
        }
    }
}
