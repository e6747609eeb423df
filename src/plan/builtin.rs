//! The built-in tests, in redis-benchmark's order.

use super::{Data, Layout, Operation, Step, names};
use crate::error::Result;

/// How the tests of sets, sorted sets and hashes name an element.
const MEMBER: &str = "element:__rand_int__";

#[derive(Debug, PartialEq)]
pub struct BuiltinTest {
    pub title: &'static str,
    /// The names by which a user selects the test.
    pub names: &'static [&'static str],
    /// The command, without the words of `ten_times`.
    pub command: &'static str,
    /// The words that follow the command once for each of ten keys. Only MSET and MGET have any.
    pub ten_times: &'static str,
}

const fn test(
    title: &'static str,
    names: &'static [&'static str],
    command: &'static str,
) -> BuiltinTest {
    BuiltinTest {
        title,
        names,
        command,
        ten_times: "",
    }
}

const LRANGE_NAMES: &[&str] = &[
    "lrange",
    "lrange_100",
    "lrange_300",
    "lrange_500",
    "lrange_600",
];

pub static TESTS: [BuiltinTest; 22] = [
    test("PING_INLINE", &["ping_inline", "ping"], "PING"),
    test("PING_MBULK", &["ping_mbulk", "ping", "ping_bulk"], "PING"),
    test("SET", &["set"], "SET __key__ __data__"),
    test("GET", &["get"], "GET __key__"),
    test("INCR", &["incr"], "INCR counter:__rand_int__"),
    test("LPUSH", &["lpush"], "LPUSH mylist __data__"),
    test("RPUSH", &["rpush"], "RPUSH mylist __data__"),
    test("LPOP", &["lpop"], "LPOP mylist"),
    test("RPOP", &["rpop"], "RPOP mylist"),
    test("SADD", &["sadd"], "SADD myset element:__rand_int__"),
    test(
        "HSET",
        &["hset"],
        "HSET myhash element:__rand_int__ __data__",
    ),
    test("SPOP", &["spop"], "SPOP myset"),
    test(
        "ZADD",
        &["zadd"],
        "ZADD myzset __rand_int__ element:__rand_int__",
    ),
    test("ZPOPMIN", &["zpopmin"], "ZPOPMIN myzset"),
    test(
        "LPUSH (needed to benchmark LRANGE)",
        LRANGE_NAMES,
        "LPUSH mylist __data__",
    ),
    test(
        "LRANGE_100 (first 100 elements)",
        &["lrange_100", "lrange"],
        "LRANGE mylist 0 99",
    ),
    test(
        "LRANGE_300 (first 300 elements)",
        &["lrange_300", "lrange"],
        "LRANGE mylist 0 299",
    ),
    test(
        "LRANGE_500 (first 500 elements)",
        &["lrange_500", "lrange"],
        "LRANGE mylist 0 499",
    ),
    test(
        "LRANGE_600 (first 600 elements)",
        &["lrange_600", "lrange"],
        "LRANGE mylist 0 599",
    ),
    BuiltinTest {
        ten_times: "__next_key__ __data__",
        ..test("MSET (10 keys)", &["mset"], "MSET")
    },
    BuiltinTest {
        ten_times: "__next_key__",
        ..test("MGET (10 keys)", &["mget"], "MGET")
    },
    test("XADD", &["xadd"], "XADD mystream * myfield __data__"),
];

/// The vector tests are left out of `-t all`, which is redis-benchmark's list.
pub static VADD: BuiltinTest = test(
    "VADD",
    &["vadd"],
    "VADD __vector_set__ FP32 __vector__ element:__row__",
);
pub static VSIM: BuiltinTest = test(
    "VSIM",
    &["vsim"],
    "VSIM __vector_set__ FP32 __query__ COUNT __top__",
);

pub fn all() -> impl Iterator<Item = &'static BuiltinTest> {
    TESTS.iter().chain([&VADD, &VSIM])
}

impl BuiltinTest {
    pub fn is_inline(&self) -> bool {
        self.title == "PING_INLINE"
    }

    /// The operation that the test sends. When keys are partitioned over servers, the ten keys of MSET and MGET share a
    /// hash tag.
    pub fn operation(&self, layout: &Layout, data: &Data) -> Operation {
        let dataset = &data.dataset;
        let mut send = self
            .command
            .replace(MEMBER, &data.element_names().with_key_id());
        if *self == VADD {
            send += &dataset.index.words();
        } else if *self == VSIM && dataset.ef.is_some() {
            send += " EF __ef__";
        }
        let repeats = if self.ten_times.is_empty() { 0 } else { 10 };
        for index in 0..repeats {
            let key = if layout.is_partitioned() {
                &format!("{{__key__}}:{index}")
            } else {
                "__next_key__"
            };
            send += &format!(" {}", self.ten_times.replace("__next_key__", key));
        }
        Operation::of(vec![Step {
            inline: self.is_inline(),
            ..Step::new(send)
        }])
    }
}

/// The tests that a list such as `set,get` names, each once, in the order given.
pub fn select(list: &str) -> Result<Vec<&'static BuiltinTest>> {
    let mut selected = Vec::new();
    for typed in list.split(',') {
        let name = names::normalize(typed).replace('-', "_");
        let named: Vec<_> = match name.as_str() {
            "all" => TESTS.iter().collect(),
            name => all().filter(|test| test.names.contains(&name)).collect(),
        };
        if named.is_empty() {
            let mut valid: Vec<_> = all().map(|test| test.names[0]).collect();
            valid.extend(["ping", "all"]);
            return Err(names::unknown("test", typed, &valid));
        }
        for test in named {
            if !selected.contains(&test) {
                selected.push(test);
            }
        }
    }
    Ok(selected)
}
