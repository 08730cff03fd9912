//! Tests of reading catalog files, of finding their credentials, and of naming a server's tools.

#![allow(clippy::unwrap_used)]

use proptest::prelude::*;

use super::*;
use crate::server::tools::offered;

const CLEAN: &str = r#"{"mcpServers": {
  "files": {"command": "npx", "args": ["-y", "files", "8080"], "env": {"KEY": "${FILES_KEY}"}},
  "web": {"url": "https://web.test/mcp"}}}"#;

fn entries(text: &str) -> Vec<CatalogEntry> {
    parse(text).unwrap().entries.into_iter().map(|(entry, _)| entry).collect()
}

fn refusal(text: &str) -> String {
    parse(text).err().unwrap().message
}

#[test]
fn every_built_in_entry_loads() {
    let parsed = parse(include_str!("built_in.yaml")).unwrap();
    assert_eq!((built_in().len(), parsed.skipped, parsed.warnings), (8, Vec::new(), Vec::new()));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let commented = CLEAN.replace("\"8080\"]", "\"8080\",] /* why */").replace("}}}", "},},} // end");
    let yaml = "# mine\nmodel: other\nmcp_servers:\n  files:\n    command: npx # why\n    args: [-y, files, 8080,]\n    env:\n      KEY: ${env:FILES_KEY}\n  Web:\n    url: https://web.test/mcp\n";
    for text in [
        commented.clone(),
        format!("// top\n{commented}"),
        format!("# top\n{CLEAN}"),
        yaml.to_owned(),
        CLEAN.replace("mcpServers", "servers"),
    ] {
        assert_eq!(entries(&format!("\u{FEFF}{}", text.replace('\n', "\r\n"))), entries(CLEAN), "{text}");
    }
    assert_eq!(
        entries(CLEAN)[0].fields,
        [SetupField { name: "FILES_KEY".into(), required: true, secret: true, ..Default::default() }]
    );
}

#[test]
fn a_literal_credential_leaves_the_entry_wherever_it_is_written() {
    let text = r#"{"mcpServers": {
      "a": {"command": "run", "args": ["--api-key", "one-MARK", "--token=two-MARK", "postgres://me:three-MARK@db/x", "/plain/path"],
            "env": {"PASSWORD": "four-MARK", "OTHER": "ghp_MARKabcdefghijklmnop", "MODE": "fast"}},
      "b": {"url": "https://b.test/mcp?api_key=6MARK", "headers": {"Authorization": "Bearer seven-MARK", "X-Own": "eight-MARK"},
            "oauth": {"client_id": "me", "client_secret": "nine-MARK"}}}}"#;
    let parsed = parse(text).unwrap().entries;
    assert_eq!(
        parsed.iter().flat_map(|(_, secrets)| secrets).filter(|(_, secret)| secret.contains("MARK")).count(),
        9
    );
    assert!(parsed.iter().all(|(entry, _)| !format!("{entry:?}").contains("MARK")));
    let [a, b] = [0, 1].map(|index| {
        resolve(parsed[index].0.config.as_ref().unwrap(), &parsed[index].1.iter().cloned().collect())
    });
    assert_eq!(
        a.command.join(" "),
        "run --api-key one-MARK --token=two-MARK postgres://me:three-MARK@db/x /plain/path"
    );
    assert_eq!(
        [&b.url, &b.headers["Authorization"], &parsed[0].0.config.as_ref().unwrap().env["MODE"]],
        ["https://b.test/mcp?api_key=6MARK", "Bearer seven-MARK", "fast"]
    );
}

#[test]
fn secrets_are_told_from_settings_paths_and_placeholders() {
    let text = r#"{"inputs": [{"id": "my-region", "description": "Where", "default": "eu"}], "servers": {"a": {
      "command": "~/bin/run", "args": ["--header", "X-API-Key:MARK1", "${userHome}/x", "${input:my-region}"],
      "env": {"SECRET_KEY": "/MARK2", "PGPASS": "MARK3", "DB": "${DB:-postgres://u:MARK4@db}", "KEY_FILE": "/etc/key",
              "MAX_TOKENS": "4096", "API_KEY": "YOUR_API_KEY_HERE", "TOKEN": "$MY_TOKEN"}}}}"#;
    let (entry, secrets) = parse(text).unwrap().entries.remove(0);
    assert!(secrets.len() == 4 && secrets.iter().all(|(_, secret)| secret.contains("MARK")), "{secrets:?}");
    let shown = "${HOME}/bin/run --header X-API-Key:${X_API_KEY} ${HOME}/x ${my_region}  (API_KEY=${API_KEY}, DB=${DB}, \
        KEY_FILE=/etc/key, MAX_TOKENS=4096, PGPASS=${PGPASS}, SECRET_KEY=${SECRET_KEY}, TOKEN=${TOKEN})";
    assert_eq!((summary(entry.config.as_ref().unwrap()), entry.fields.len()), (shown.into(), 7));
    assert_eq!(
        (&*entry.fields[0].prompt, &*entry.fields[0].default_value, entry.fields[0].secret),
        ("Where", "eu", false)
    );
    assert!(!format!("{entry:?}").contains("MARK"));
}

#[test]
fn a_value_is_not_expanded_again_and_a_missing_one_leaves_its_variable_out() {
    let config =
        entries("a: {command: run, env: {A: '${A}', B: '${B:-}', C: '${C:-3}'}}").remove(0).config.unwrap();
    let values = [("A", "${C}"), ("C", "3")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    assert_eq!(resolve(&config, &values.clone().into()).env, values.into());
}

#[test]
fn a_bad_file_is_refused_by_its_cause_without_repeating_its_text() {
    assert!(
        refusal("a: {command: x, tools: {exlude: [y]}}").contains("`exclude`")
            && refusal(r#"{"a": "C:\users"}"#).contains("backslash")
    );
    assert!(
        refusal(&format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(2500))).contains("aliases")
    );
    assert_eq!(
        refusal("{\"mcpServers\": {\n\"a\": hunter2}}"),
        "the file is not valid JSON at line 2, column 6"
    );
    assert!(refusal("a: [hunter2\nb: 1").starts_with("the file is not valid YAML at line 2"));
    assert!(refusal("").contains("has no server") && refusal(&"[".repeat(100_000)).contains("nesting"));
    assert!(
        refusal("a: {url: 'file:///x'}").contains("http://")
            && refusal("a: {url: 'http://a', type: sse}").contains("SSE")
    );
    let parsed = parse("mcp_servers: {good: {command: x, icon: y}, bad: {args: [x]}}").unwrap();
    assert_eq!(
        [parsed.skipped, parsed.warnings],
        [["bad: it needs a `command` or a `url`, and not both"], ["good: `icon` has no effect here"]]
    );
}

#[test]
fn tools_are_filtered_and_get_short_plain_names_that_differ() {
    let long = "x".repeat(80);
    let names = |include: &[&str], exclude: &[&str]| {
        let [include, exclude] =
            [include, exclude].map(|all| all.iter().map(|each| each.to_string()).collect());
        let listed = ["get-a", "get_a", "put", &long]
            .map(|name| Tool { own_name: name.into(), ..Tool::default() })
            .into();
        offered("my-app", &ServerConfig { include, exclude, ..Default::default() }, listed)
            .unwrap()
            .into_iter()
            .map(|tool| tool.name)
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&[], &[]).iter().map(String::len).collect::<Vec<_>>(), [18, 27, 16, 64]);
    assert_eq!(
        [names(&["put"], &["put"]), names(&[], &["get*", "x*"]), names(&[], &["mcp__my_app__get_a", "x*"])],
        [["mcp__my_app__put"]; 3]
    );
}

proptest! {
    #![proptest_config(crate::properties::config(500))]

    #[test]
    fn a_damaged_file_gives_entries_or_a_reason(at in 0..CLEAN.len(), cut in 0..6_usize, noise in "[\\[\\]{}\"$:,é\\\\ a-c0-9-]{0,4}") {
        match parse(&format!("{}{noise}{}", &CLEAN[..at], &CLEAN[CLEAN.len().min(at + cut)..])) {
            Ok(parsed) => prop_assert!(!parsed.entries.is_empty() && parsed.entries.iter().all(|(entry, _)| check_name(&entry.name).is_ok())),
            Err(error) => prop_assert_eq!(error.reason(), Reason::InvalidArgument),
        }
    }
}
