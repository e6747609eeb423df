//! The Indexed Job.

use crate::error::{Result, usage};
use std::time::{Duration, UNIX_EPOCH};

use super::arguments::Flag;
use super::{Launch, Start, shell};

const SCENARIO_FOLDER: &str = "/etc/respbench/scenario";
const TLS_FOLDER: &str = "/etc/respbench/tls";
const MAX_CONFIG_MAP_BYTES: usize = 1 << 20;

/// A YAML string in ASCII, which no reader can take for anything else.
fn quote(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\\' | '\n' | '\t' => c.escape_default().to_string(),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", c as u32),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

/// In a container's arguments, Kubernetes replaces `$(NAME)` and `$$`.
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

/// The flag of each certificate file, and its key in the Secret, as `kubernetes.io/tls` names them.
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

/// A delay before the start is counted from `now`, in seconds since the Unix epoch.
pub fn job(launch: &Launch, image: Option<&str>, now: f64) -> Result<String> {
    let start = match launch.start {
        Start::At(time) => time,
        Start::After(delay) => (now + delay.as_seconds()).ceil(),
    };
    let start =
        humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs_f64(start.max(0.0))).to_string();

    let certificates = certificates(launch)?;
    let mut flags = vec![
        Flag::new("part", format!("auto/{}", launch.parts)),
        Flag::new("start-at", &start),
    ];
    flags.extend(launch.flags.iter().cloned());
    // A pod sees all of its node's cores, but only those that it requests are its own.
    flags.extend(
        launch
            .counts_cores
            .then(|| Flag::new("threads", launch.threads.unwrap_or(1).to_string())),
    );
    for flag in flags.iter_mut().filter(|flag| flag.name == "prometheus") {
        // A bare port is on loopback, where nothing outside the pod could scrape it.
        let port = flag
            .value
            .as_ref()
            .and_then(|text| text.trim().trim_start_matches(':').parse::<u16>().ok());
        flag.value = port
            .map(|port| format!("0.0.0.0:{port}"))
            .or(flag.value.take());
    }
    flags.retain(|flag| certificates.iter().all(|(name, _)| flag.name != *name));
    flags.extend(
        certificates
            .iter()
            .map(|(name, key)| Flag::new(name, format!("{TLS_FOLDER}/{key}"))),
    );
    flags.extend(
        launch
            .scenario
            .as_ref()
            .map(|_| Flag::new("file", format!("{SCENARIO_FOLDER}/run.toml"))),
    );

    let mut text = instructions(launch, &start, &certificates);
    text += &launch
        .scenario
        .as_deref()
        .map(config_map)
        .transpose()?
        .unwrap_or_default();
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
    let lines: Vec<String> = (scenario.split_inclusive('\n').map(quote))
        .map(|line| {
            format!(
                "{}{}",
                if line.starts_with("\" ") { "\\" } else { "" },
                &line[1..line.len() - 1]
            )
        })
        .collect();
    let scenario = lines.join("\\\n    ");
    Ok(format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: respbench\ndata:\n  run.toml: \"\\\n    {scenario}\"\n---\n"
    ))
}

fn job_outline(launch: &Launch, image: Option<&str>, flags: &[Flag]) -> String {
    let line = |flag: &Flag| {
        let words: Vec<String> = flag.words().iter().map(|word| argument(word)).collect();
        format!("            {},\n", words.join(", "))
    };
    let arguments: String = flags.iter().map(line).collect();
    let image = quote(image.unwrap_or(concat!("respbench:", env!("CARGO_PKG_VERSION"))));
    let (parts, cores, optional) = (
        launch.parts,
        launch.threads.unwrap_or(1),
        !launch.needs_password,
    );
    let seccomp = match launch.needs_uring {
        true => {
            "# No seccompProfile, since the default one blocks io_uring. The restricted policy refuses this pod."
        }
        false => "seccompProfile: { type: RuntimeDefault }",
    };
    let sentinel = match launch.needs_sentinel_password {
        true => {
            "\n            - name: REDIS_SENTINEL_PASSWORD\n              valueFrom:\n                secretKeyRef: { name: respbench-sentinel, key: password }"
        }
        false => "",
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
