//! The fuzz targets, one for each parser. No input may panic, hang or exhaust memory. What is accepted must
//! also work.

use std::sync::LazyLock;

use prost::Message;
use runstead_domain::{
    Changes, Kind, Stamp,
    board::BoardState,
    catalog,
    connection::ConnectionState,
    graph::{Compiled, Plan, Purpose, Source},
    schedule::ScheduleState,
    search::Query,
    server::ServerState,
    session::SessionState,
    settings::Settings,
    workflow::{Script, WorkflowState, simulate},
};
use runstead_proto::{
    StreamKind, StreamName,
    time::micros,
    v1::{Record, WorkflowSpec},
};
use serde_json::{Value, json};

pub type Target = fn(&[u8]);

pub const ALL: [(&str, Target); 7] = [
    ("graph", graph),
    ("when", when),
    ("answer", answer),
    ("catalog", catalog_file),
    ("query", query),
    ("import", import),
    ("records", records),
];

fn compile(source: &Source) -> Option<Compiled> {
    source.compile(Purpose::Launch).compiled
}

fn graph(bytes: &[u8]) {
    let Ok(source) = Source::parse(&String::from_utf8_lossy(bytes)) else { return };
    let report = source.compile(Purpose::Check);
    assert_eq!(report.compiled.is_some(), report.defects.is_empty());
    let bindings = report.parameters.into_iter().map(|parameter| (parameter.name, "1".to_owned())).collect();
    if let Some(graph) = compile(&source.bound(&WorkflowSpec { bindings, ..WorkflowSpec::default() })) {
        Plan::mermaid(&graph.plan, &[]);
        let walk = simulate(graph, &Script::default());
        assert!(walk.is_err() || walk.is_ok_and(|walk| walk.workflow.finished_at.is_some()));
    }
}

fn of_nodes(nodes: Value) -> Option<Compiled> {
    compile(&Source::parse(&json!({"nodes": nodes}).to_string()).ok()?)
}

fn when(bytes: &[u8]) {
    let output = json!({"n": 1, "f": -0.5, "s": "é", "l": [0, null, []], "o": {"t": true}});
    let guarded = json!({"id": "b", "type": "agent", "goal": "Go.", "after": ["a"], "when": String::from_utf8_lossy(bytes)});
    if let Some(graph) = of_nodes(json!([{"id": "a", "type": "echo", "output": output}, guarded])) {
        simulate(graph, &Script::default()).unwrap();
    }
}

fn answer(bytes: &[u8]) {
    static GRAPH: LazyLock<Compiled> = LazyLock::new(|| {
        let list = json!({"type": "array", "maxItems": 4});
        let schema = json!({"type": "object", "properties": {"items": list, "word": {"type": "string", "minLength": 2}}});
        let first = json!({"id": "a", "type": "agent", "goal": "Go.", "schema": schema});
        let fan_out = json!({"items_from": "a.items", "goal": "Do {item}, {item.a.0} and {name}."});
        of_nodes(json!([first, {"id": "b", "type": "agent", "after": ["a"], "fanout": fan_out}])).unwrap()
    });
    let answers = [("a".to_owned(), String::from_utf8_lossy(bytes).into_owned())].into();
    let walk = simulate(GRAPH.clone(), &Script { answers, ..Script::default() }).unwrap();
    assert!(walk.workflow.finished_at.is_some());
}

fn catalog_file(bytes: &[u8]) {
    // A refusal is as good as a result. Only a panic or a hang is a finding.
    let _ = catalog::parse(&String::from_utf8_lossy(bytes));
}

fn query(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (words, message) = text.split_once('\n').unwrap_or((&text, &text));
    for query in [Query::literal(words), Query::with_operators(words)].into_iter().flatten() {
        assert!(query.first_match(message).is_none_or(|found| message.get(found).is_some()));
        query.snippet(message);
    }
}

fn import(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    // A refusal is as good as a result. Only a panic or a hang is a finding.
    let _ = runstead_import::read_and_discard(file.path());
}

/// The input is a stream's name and a line break, and then its records, each prefixed with its length.
fn records(bytes: &[u8]) {
    let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else { return };
    let Ok(stream) = String::from_utf8_lossy(&bytes[..end]).parse::<StreamName>() else { return };
    let fold = match stream.kind() {
        StreamKind::Session => fold::<SessionState>,
        StreamKind::Board => fold::<BoardState>,
        StreamKind::Workflow => fold::<WorkflowState>,
        StreamKind::Schedule => fold::<ScheduleState>,
        StreamKind::Connection => fold::<ConnectionState>,
        StreamKind::Server => fold::<ServerState>,
        StreamKind::Settings => fold::<Settings>,
    };
    fold(&stream, &bytes[end + 1..]);
}

fn fold<K: Kind>(stream: &StreamName, mut bytes: &[u8]) {
    let mut state = K::default();
    let mut seq = 0;
    while let Ok(Record { event: Some(event), author, time, .. }) =
        Record::decode_length_delimited(&mut bytes)
    {
        if state.check(stream, &event).is_ok() {
            seq += 1;
            let stamp = Stamp { seq, time: micros(time), author: &author.unwrap_or_default() };
            state.apply(&event, &stamp, &mut Changes::default());
        }
    }
    // These must not panic on any state that the records can lead to.
    let _ = state.timer();
    let _ = state.effects();
    let _ = state.lease_ids();
    K::from_rows(state.rows());
}
