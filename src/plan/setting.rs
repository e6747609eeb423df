//! The names of settings. A message names one through its constant, as in `format!("raise {TIMEOUT}")`,
//! and this is the one place that spells it as a flag.

use std::fmt;

/// Identifies a setting. `Display` writes respbench's flag for it. When respbench imitates another tool, that flag
/// may later be replaced with the other tool's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SettingId(&'static str);

impl SettingId {
    /// Returns the setting's key in a scenario file, which is also its flag without the dashes.
    pub const fn name(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for SettingId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "--{}", self.0)
    }
}

macro_rules! settings {
    ($($id:ident = $name:literal;)*) => {
        $(pub const $id: SettingId = SettingId($name);)*
    };
}

settings! {
    // The target.
    HOST = "host";
    PORT = "port";
    SOCKET = "socket";
    URI = "uri";
    PASSWORD = "password";
    PASSWORD_FILE = "password-file";
    USER = "user";
    DB = "db";
    RESP3 = "resp3";
    PROTOCOL = "protocol";
    CLUSTER = "cluster";
    READ_FROM = "read-from";
    SHARD = "shard";
    SENTINEL = "sentinel";
    SENTINEL_PASSWORD = "sentinel-password";
    SENTINEL_USER = "sentinel-user";
    EMBEDDED = "embedded";
    SPAWN = "spawn";
    SPAWN_NODES = "spawn-nodes";
    SPAWN_CPUS = "spawn-cpus";
    SPAWN_REPLICAS = "spawn-replicas";
    DOWN_AFTER = "down-after";
    SERVER_SETTING = "server-setting";
    ON_CONNECT = "on-connect";
    WATCH = "watch";
    TLS = "tls";
    CACERT = "cacert";
    CACERTDIR = "cacertdir";
    CERT = "cert";
    KEY = "key";
    SNI = "sni";
    INSECURE = "insecure";
    TLS_VERSIONS = "tls-versions";
    TLS_CIPHERS = "tls-ciphers";

    // Revisions.
    REV = "rev";
    REPO = "repo";
    BUILD = "build";
    LAYOUT_ALLOWANCE = "layout-allowance";

    // The load.
    CONNECTIONS = "connections";
    PIPELINE = "pipeline";
    WINDOW = "window";
    REQUESTS = "requests";
    DURATION = "duration";
    WARMUP = "warmup";
    RATE = "rate";
    ARRIVALS = "arrivals";
    SPIN = "spin";
    LATENCY_CLOCK = "latency-clock";
    LINGER = "linger";
    THREADS = "threads";
    CPUS = "cpus";
    IO = "io";
    TIMEOUT = "timeout";
    REPLIES = "replies";
    ON_ERROR = "on-error";
    RECONNECT_EVERY = "reconnect-every";
    IDLE = "idle";
    REQUIRE = "require";
    EXPECT = "expect";
    TITLE = "title";
    PROFILE = "profile";
    PART = "part";
    START_AT = "start-at";

    // The workload.
    NAME = "name";
    TESTS = "tests";
    COMMAND = "command";
    SCRIPT = "script";
    SCRIPT_KEY = "script-key";
    SCRIPT_ARG = "script-arg";
    WEIGHT = "weight";
    COMMAND_NAME = "command-name";
    RETRY_ABORTED = "retry-aborted";
    BUILTIN = "builtin";
    ORDER = "order";
    FUNCTION = "function";
    FUNCTION_SOURCE = "function-source";
    SUBSCRIBERS = "subscribers";
    CHANNEL = "channel";
    LISTEN = "listen";
    PATTERN = "pattern";
    QUEUE = "queue";
    CONSUMERS = "consumers";
    WORK = "work";
    FLUSH = "flush";
    SETUP = "setup";
    AT = "at";
    VERIFY = "verify";
    KEYSPACE = "keyspace";
    KEYS = "keys";
    KEY_PREFIX = "key-prefix";
    KEY_FIRST = "key-first";
    KEY_PADDING = "key-padding";
    HIT_RATE = "hit-rate";
    VALUE_SIZE = "value-size";
    VALUES = "values";
    EXPIRY = "expiry";
    PREFILL = "prefill";
    PREFILL_TYPE = "prefill-type";
    ELEMENTS = "elements";
    MEMBER_SIZE = "member-size";
    STREAMS = "streams";
    SEED = "seed";
    SCALE = "scale";

    // Data files and vectors.
    DATA = "data";
    DATA_ORDER = "data-order";
    DATA_ROWS = "data-rows";
    VECTORS = "vectors";
    QUERIES = "queries";
    HOLD_OUT = "hold-out";
    NEIGHBOURS = "neighbours";
    TOP = "top";
    EF = "ef";
    QUANTISATION = "quantisation";
    BUILD_EF = "build-ef";
    LINKS = "links";
    RECALL_PREFIX = "recall-prefix";

    // The simulated network.
    RTT = "rtt";
    JITTER = "jitter";
    BANDWIDTH = "bandwidth";
    REPLICA_RTT = "replica-rtt";

    // Drills.
    FAULT = "fault";
    AUDIT = "audit";
    AUDIT_RATE = "audit-rate";
    AUDIT_WAIT = "audit-wait";

    // Recorded traffic.
    SUITE = "suite";
    ONLY = "only";
    REPLAY = "replay";
    SPEED = "speed";
    LOOP = "loop";
    REPLAY_ALL = "replay-all";
    REFILL = "refill";
    SNAPSHOT = "snapshot";
    SNAPSHOT_READER = "snapshot-reader";

    // Groups.
    GROUP = "group";
    GROUP_SETTING = "group-setting";
    WITHOUT = "without";

    // A client library.
    LIBRARY = "library";
    TASKS = "tasks";
    POOL = "pool";
    AUTO_PIPELINE = "auto-pipeline";
    MAX_FEED_COUNT = "max-feed-count";
    MAX_COMMAND_BUFFER = "max-command-buffer";
    CHECKOUT_PING = "checkout-ping";
    TRACE = "trace";
    OWN_KEYS = "own-keys";
    USE_LIBRARY = "use-library";

    // These options belong to commands such as `sweep` and `search`, and are not stored in a plan.
    JSON = "json";
    TRIALS = "trials";
    TURN = "turn";
    BUDGET = "budget";
    FOR = "for";
    MIN_RATE = "min-rate";
    MAX_RATE = "max-rate";
    NOOP = "noop";
    RAISE = "raise";
    GATE = "gate";
    GOOD = "good";
    BAD = "bad";
}
