//! Valid inputs for each target to start from.

use std::path::Path;

use runstead_store::{Log, SledLog, SledOptions};

const RECORD_BYTES: usize = 12_000;

const TEXTS: [(&str, &str); 10] = [
    (
        "when",
        r#"not (out.a.n >= 1.5 or out.a.l.1 != None) and out.a.s < 'x' or out.a.o.t == true and "a" <= -1"#,
    ),
    (
        "answer",
        "Here:\n```json\n{\"items\": [{\"name\": \"}\\\"\", \"a\": [1]}, 2], \"word\": \"ok\"}\n```\nError: 429",
    ),
    ("answer", r#"<tool_call> {"node_outcome": "failure", "reason": "no", "remaining": [1]}"#),
    ("catalog", include_str!("../../actors/domain/src/catalog/built_in.yaml")),
    (
        "catalog",
        r#"{"mcpServers": {"a": {"url": "https://a.example/${X:-y}", "headers": {"Authorization": "Bearer ${input:k}"}}, /* */ "b": {"command": "b", "env": {"KEY": "1"}, "timeout": 1.5, "tools": {"exclude": ["a*"]}}}}"#,
    ),
    ("query", "\"high tide\" OR 潮汐 AND src/main.rs NOT éb*\nThe High tide, 潮汐 in src/main.rs, Ébb"),
    (
        "import",
        r#"{"id": "s", "started_at": 1.5e9, "ended_at": "2026-01-01T00:00:00Z", "parent_session_id": "p", "input_tokens": 3, "messages": [{"role": "assistant", "timestamp": 1.7e9, "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]}]}"#,
    ),
    (
        "import",
        "{\"role\": \"user\", \"content\": [{\"type\": \"image_url\", \"image_url\": {\"url\": \"data:image/png;base64,AAAA\"}}]}\r\n{\"role\": \"tool\", \"session_id\": 1, \"content\": \"\\ud83d\"}",
    ),
    ("import", "\u{FEFF}[\n  {\"role\": \"system\", \"content\": \"Hi\", \"n\": NaN}\n]"),
    ("graph", include_str!("../../cli/src/commands/demo/graph.json")),
];

/// Writes the seed inputs into `folder`. The sample records are taken from the store in `home`.
pub fn write(home: &Path, folder: &Path) {
    let mut numbers = 0..;
    let mut save = |target: &str, bytes: &[u8]| {
        std::fs::create_dir_all(folder.join(target)).unwrap();
        std::fs::write(folder.join(target).join(numbers.next().unwrap().to_string()), bytes).unwrap();
    };
    for (target, text) in TEXTS {
        save(target, text.as_bytes());
    }
    let log = SledLog::open(home, SledOptions::default()).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for name in log.streams("", usize::MAX).await.unwrap() {
            let mut bytes = format!("{name}\n").into_bytes();
            for record in log.read(&name, 0, RECORD_BYTES).await.unwrap() {
                prost::encode_length_delimiter(record.len(), &mut bytes).unwrap();
                bytes.extend(record);
            }
            save("records", &bytes);
        }
    });
}
