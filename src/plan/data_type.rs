//! The types of value that a prefill can write.

use crate::choices;

choices!(DataType {
    String = "string",
    Counter = "counter",
    Hash = "hash",
    List = "list",
    Set = "set",
    SortedSet = "zset",
    Stream = "stream",
    HyperLogLog = "hyperloglog",
});

impl DataType {
    /// Whether a single SET writes a value of this type.
    pub fn is_plain_string(self) -> bool {
        matches!(self, DataType::String | DataType::Counter)
    }
}
