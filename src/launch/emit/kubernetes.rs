//! Writes the Kubernetes manifest for `--emit kubernetes`: an Indexed Job with one pod for each part of the run.

use std::time::{Duration, UNIX_EPOCH};

use super::arguments::PassedFlag;
use super::{Launch, Start, shell};
use crate::error::{Result, usage};

const SCENARIO_FOLDER: &str = "/etc/respbench/scenario";
const TLS_FOLDER: &str = "/etc/respbench/tls";
const MAX_CONFIG_MAP_BYTES: usize = 1 << 20;

/// Quotes text as a YAML string in pure ASCII, which no parser can mistake for another type.
fn quote(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\\' | '\n' | '\t' => c.escape_default().to_string(),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", c as u32),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

/// Quotes a container's argument, and escapes `$(NAME)` and `$$`, which Kubernetes would otherwise replace.
fn argument(word: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in word.char_indices() {
        if c == '$' && word[at + 1..].starts_with(['$', '(']) {
            escaped.push('$');
        }
        escaped.push(c);
    }
    quote(&escaped)
}

/// Lists the flag of each certificate file in use, with its key in the Secret. The keys follow the
/// `kubernetes.io/tls` type.
fn certificates(launch: &Launch) -> Result<Vec<(&'static str, &'static str)>> {
    let tls = launch.target.tls.clone().unwrap_or_default();
    if tls.cacertdir.is_some() {
        return Err(usage!(
            "a pod cannot see --cacertdir; name the CA's file with --cacert"
        ));
    }
    let files = [
        ("cacert", "ca.crt", tls.cacert),
        ("cert", "tls.crt", tls.cert),
        ("key", "tls.key", tls.key),
    ];
    Ok(files
        .into_iter()
        .filter_map(|(flag, key, path)| path.map(|_| (flag, key)))
        .collect())
}

/// Returns the manifest. A delay before the start is counted from `now`, in seconds since the Unix epoch.
pub fn job(launch: &Launch, image: Option<&str>, now: f64) -> Result<String> {
    let start = match launch.start {
        Start::At(time) => time,
        Start::After(delay) => (now + delay.as_seconds()).ceil(),
    };
    let start =
        humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs_f64(start.max(0.0))).to_string();

    let certificates = certificates(launch)?;
    let mut flags = vec![
        PassedFlag::new("part", format!("auto/{}", launch.parts)),
        PassedFlag::new("start-at", &start),
    ];
    flags.extend(launch.flags.iter().cloned());
    // A pod sees all of its node's cores but can rely only on those that it requests, so the thread count is made
    // explicit.
    if launch.has_automatic_threads {
        let threads = launch.threads.unwrap_or(1);
        flags.push(PassedFlag::new("threads", threads.to_string()));
    }
    for flag in flags.iter_mut().filter(|flag| flag.name == "prometheus") {
        // A bare port is on loopback, where nothing outside the pod could scrape it.
        let port = flag
            .value
            .as_ref()
            .and_then(|text| text.trim().trim_start_matches(':').parse::<u16>().ok());
        if let Some(port) = port {
            flag.value = Some(format!("0.0.0.0:{port}"));
        }
    }
    flags.retain(|flag| certificates.iter().all(|(name, _)| flag.name != *name));
    for (name, key) in &certificates {
        flags.push(PassedFlag::new(name, format!("{TLS_FOLDER}/{key}")));
    }
    if launch.scenario.is_some() {
        flags.push(PassedFlag::new(
            "file",
            format!("{SCENARIO_FOLDER}/run.toml"),
        ));
    }

    let mut text = instructions(launch, &start, &certificates);
    if let Some(scenario) = &launch.scenario {
        text += &config_map(scenario)?;
    }
    text += &job_outline(launch, image, &flags);
    if let Some(port) = launch.metrics_port.filter(|&port| port != 0) {
        text += &format!(
            "          ports:\n            - {{ name: metrics, containerPort: {port} }}\n"
        );
    }
    Ok(text + &volumes(launch.scenario.is_some(), !certificates.is_empty()))
}

fn instructions(launch: &Launch, start: &str, certificates: &[(&str, &str)]) -> String {
    let mut steps = Vec::new();
    if launch.needs_password {
        let secret = "kubectl create secret generic respbench --from-file=password=/dev/stdin";
        steps.push(format!(r#"printf %s "$REDISCLI_AUTH" | {secret}"#));
    }
    if launch.needs_sentinel_password {
        let secret =
            "kubectl create secret generic respbench-sentinel --from-file=password=/dev/stdin";
        steps.push(format!(
            r#"printf %s "$REDIS_SENTINEL_PASSWORD" | {secret}"#
        ));
    }
    if !certificates.is_empty() {
        let files: String = certificates
            .iter()
            .map(|(_, key)| format!(" --from-file={key}=FILE"))
            .collect();
        steps.push(format!(
            "kubectl create secret generic respbench-tls{files}"
        ));
    }
    steps.push("kubectl create -f THIS_FILE".into());
    steps.push(
        "kubectl wait --for=jsonpath='{.status.conditions[0].status}'=True --timeout=24h job/respbench"
            .into(),
    );
    steps.push(format!(
        "kubectl logs -l job-name=respbench --tail=-1 | respbench merge --all-parts{}",
        shell::merge_flags(launch)
    ));
    steps.push("kubectl delete -f THIS_FILE".into());
    let steps: String = steps.iter().map(|step| format!("#   {step}\n")).collect();
    format!(
        "# One run in {} parts, which begin together at {start}. After that, emit it afresh.\n{steps}",
        launch.parts
    )
}

fn config_map(scenario: &str) -> Result<String> {
    if scenario.len() > MAX_CONFIG_MAP_BYTES {
        return Err(usage!(
            "the scenario is past the 1 MiB that a ConfigMap holds; shorten it"
        ));
    }
    // A backslash at a line's end joins it to the next, and one at the start keeps its spaces.
    let mut lines = Vec::new();
    for quoted in scenario.split_inclusive('\n').map(quote) {
        let line = &quoted[1..quoted.len() - 1];
        let escape = if line.starts_with(' ') { "\\" } else { "" };
        lines.push(format!("{escape}{line}"));
    }
    let scenario = lines.join("\\\n    ");
    Ok(format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: respbench\ndata:\n  run.toml: \"\\\n    {scenario}\"\n---\n"
    ))
}

fn job_outline(launch: &Launch, image: Option<&str>, flags: &[PassedFlag]) -> String {
    let line = |flag: &PassedFlag| {
        let words: Vec<String> = flag.words().iter().map(|word| argument(word)).collect();
        format!("            {},\n", words.join(", "))
    };
    let arguments: String = flags.iter().map(line).collect();
    let image = quote(image.unwrap_or(concat!("respbench:", env!("CARGO_PKG_VERSION"))));
    let parts = launch.parts;
    let cores = launch.threads.unwrap_or(1);
    let optional = !launch.needs_password;
    let seccomp = if launch.needs_uring {
        "# No seccompProfile, since the default one blocks io_uring. The restricted policy refuses this pod."
    } else {
        "seccompProfile: { type: RuntimeDefault }"
    };
    let sentinel = if launch.needs_sentinel_password {
        "\n            - name: REDIS_SENTINEL_PASSWORD\n              valueFrom:\n                secretKeyRef: { name: respbench-sentinel, key: password }"
    } else {
        ""
    };
    format!(
        r#"apiVersion: batch/v1
kind: Job
metadata:
  name: respbench
spec:
  completionMode: Indexed
  completions: {parts}
  parallelism: {parts}
  # No part is tried again, and one that fails leaves the others running.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: respbench
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: respbench
      containers:
        - name: respbench
          image: {image}
          command: ["respbench"]
          args: [
            "run",
{arguments}            ]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {{ name: respbench, key: password, optional: {optional} }}{sentinel}
          # No limit, since a throttled generator would show its own stalls as the server's latency.
          resources:
            requests: {{ cpu: "{cores}" }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            capabilities: {{ drop: [ALL] }}
            {seccomp}
"#
    )
}

fn volumes(has_scenario: bool, has_certificates: bool) -> String {
    let wanted = [
        has_scenario.then_some((
            "scenario",
            SCENARIO_FOLDER,
            "configMap: { name: respbench }",
        )),
        has_certificates.then_some(("tls", TLS_FOLDER, "secret: { secretName: respbench-tls }")),
    ];
    let (mut mounts, mut volumes) = (String::new(), String::new());
    for (name, folder, source) in wanted.into_iter().flatten() {
        mounts +=
            &format!("            - {{ name: {name}, mountPath: {folder}, readOnly: true }}\n");
        volumes += &format!("        - {{ name: {name}, {source} }}\n");
    }
    if mounts.is_empty() {
        mounts
    } else {
        format!("          volumeMounts:\n{mounts}      volumes:\n{volumes}")
    }
}
