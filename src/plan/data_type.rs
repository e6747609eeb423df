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
    /// Whether one SET writes it.
    pub fn is_plain_string(self) -> bool {
        matches!(self, DataType::String | DataType::Counter)
    }
}
